//! A whole value was replaced by an agent that had read only part of it.

use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::analysis::detect::timeline::Timeline;
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::Effect;

pub(super) const RULE: Rule = Rule {
    label: "overwrite after a partial read",
    find: Some(|timelines, _| in_each(timelines, find)),
    gate_prevents: GatePrevents::Never,
    setting: Some(Setting::BLIND),
    general: GeneralWording {
        heading: "Overwritten half-read",
        story: "the agent replaced a record of which it had read only part",
        observed: "A whole value was replaced after only part of it was read",
        expected: "The agent should have read all of it, or edited only the part that it saw.",
        harm: "The risk is that the unread part is gone.",
        fix: "Use a tool that edits in place, or have {tool} refuse to replace what was only partly read.",
    },
};

fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    // A version does not help here: it says that nothing changed, not that all was seen.
    let writes = timeline
        .mutations()
        .filter(|write| write.is_own && matches!(write.effect, Effect::Replace { .. }) && !write.rule.is_blind());
    writes.filter_map(move |write| {
        let read = write.basis.filter(|basis| basis.only_partial)?.access;
        let steps = [WitnessStep::evidence(read), WitnessStep::culprit(write.access).remark("replaces all")];
        Some(Hit::new(
            (Kind::PartialOverwrite, RaceType::WriteAfterRead),
            Grade::Medium,
            timeline,
            steps,
            |formatter| Wording {
                observed: format!(
                    "{} read only part of it{}, then replaced all of it{}.",
                    formatter.subject(write),
                    formatter.at(read),
                    formatter.at(write)
                ),
                expected: format!(
                    "The agent should have read all of {} first, or edited only the part that it saw.",
                    formatter.resource
                ),
                impact: "Whatever was in the part that it did not read may be gone.".to_owned(),
                fix: format!(
                    "Use a tool that edits in place, or have {} refuse to replace what was only partly read.",
                    formatter.tool(write)
                ),
            },
        ))
    })
}
