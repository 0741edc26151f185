//! Any other overlap with a successful mutation in it.

use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, in_each};
use crate::analysis::detect::timeline::Timeline;
use crate::analysis::detect::{Kind, RaceType};

pub(super) const RULE: Rule = Rule {
    label: "concurrent access",
    find: Some(find_unexplained),
    gate_prevents: GatePrevents::Never,
    setting: None,
    general: GeneralWording {
        heading: "Overlapping access",
        story: "calls overlapped on a record, in a way that is usually safe",
        observed: "Calls overlapped in a way that is usually safe",
        expected: "Such calls may overlap, if the tools behave as they are described.",
        harm: "The risk is that they are less safe than that.",
        fix: "Nothing needs mending, unless the tools are less safe than they are described.",
    },
};

fn find_unexplained<'a>(timelines: &'a [Timeline<'a>], earlier: &[Hit<'a>]) -> Vec<Hit<'a>> {
    let mut explained = vec![false; timelines.first().map_or(0, |timeline| timeline.context.history.calls.len())];
    for call in earlier.iter().flat_map(Hit::calls_at_fault) {
        explained[call] = true;
    }
    in_each(timelines, |timeline| find(timeline, &explained))
}

/// `explained` says for each call whether another rule already blames it.
fn find<'a>(timeline: &'a Timeline<'a>, explained: &[bool]) -> impl Iterator<Item = Hit<'a>> {
    let events = timeline
        .events
        .iter()
        .filter(|event| !explained[event.index] && (event.is_mutation() || event.is_observation()));
    events.filter_map(move |event| {
        let write = timeline.overlapping(event).find(|write| write.is_ok() && !explained[write.index])?;
        let other =
            if event.is_mutation() { WitnessStep::culprit(event.access) } else { WitnessStep::evidence(event.access) };
        let kind = (Kind::ConcurrentAccess, RaceType::MissingSynchronization);
        Some(Hit::new(
            kind,
            Grade::Low,
            timeline,
            [WitnessStep::culprit(write.access), other.remark("overlaps")],
            |formatter| Wording {
                observed: format!(
                    "{} {}{} while a call of {} was under way.",
                    formatter.subject(write),
                    formatter.did(write),
                    formatter.at(write),
                    formatter.tool(event)
                ),
                expected: format!(
                    "Such calls may overlap on {}, if the tools behave as they are described.",
                    formatter.resource
                ),
                impact: "No harm is seen.".to_owned(),
                fix: "Nothing needs mending, unless the tools are less safe than they are described.".to_owned(),
            },
        ))
    })
}
