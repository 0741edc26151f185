//! A write was refused because its version was out of date.

use foldhash::HashMap;

use crate::analysis::detect::formatter::Formatter;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, in_each};
use crate::analysis::detect::timeline::{Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::Outcome;

pub(super) const RULE: Rule = Rule {
    label: "version conflict",
    find: Some(|timelines, _| in_each(timelines, find)),
    gate_prevents: GatePrevents::Never,
    setting: None,
    general: GeneralWording {
        heading: "Outdated changes refused",
        story: "a change was refused because the record had moved on",
        observed: "A write was refused because its version was out of date",
        expected: "After a refusal, the agent should read again and decide from what it finds.",
        harm: "The risk is that the refused change was never made.",
        fix: "When {tool} is refused, have the agent read again and redo its change.",
    },
};

fn find<'a>(timeline: &'a Timeline<'a>) -> Vec<Hit<'a>> {
    let is_refused = |event: &TimelineEvent| event.is_own && event.is_mutation() && event.outcome == Outcome::Refused;
    let Some(first) = timeline.events.iter().position(is_refused) else { return Vec::new() };
    let mut next_read = HashMap::default();
    let mut hits = Vec::new();
    for event in timeline.events[first..].iter().rev() {
        if event.saw_state() {
            next_read.insert(event.call.actor, event);
        } else if is_refused(event) {
            let fresh = next_read.get(&event.call.actor).copied().filter(|read| read.call.turn() != event.call.turn());
            // It may look in a way that is not known to show this resource.
            let fresh = fresh.map(|read| read.access).or_else(|| timeline.context.looks_after(event).next());
            let evidence = [event.basis.map(|basis| basis.access), fresh];
            let steps =
                evidence.into_iter().flatten().map(WitnessStep::evidence).chain([WitnessStep::culprit(event.access)]);
            let kind = (Kind::VersionConflict, RaceType::MissingSynchronization);
            hits.push(Hit::new(kind, Grade::low_if(fresh.is_some()), timeline, steps, move |formatter| {
                wording(formatter, event, fresh.is_some())
            }));
        }
    }
    hits
}

fn wording(formatter: &Formatter, write: &TimelineEvent, read_again: bool) -> Wording {
    let (then, impact, fix) = if read_again {
        (
            "It then read again",
            "The version check worked, and nothing was lost.",
            "Nothing needs mending, unless such conflicts are frequent.".to_owned(),
        )
    } else {
        let fix = format!("When {} is refused, have the agent read again and redo its change.", formatter.tool(write));
        ("It did not read again", "The refused change may never have been made.", fix)
    };
    Wording {
        observed: format!(
            "{}'s call of {} was refused{}{}. {then}.",
            formatter.subject(write),
            formatter.tool(write),
            formatter.at(write),
            formatter.error(write)
        ),
        expected: format!(
            "After a refusal, the agent should read {} again and decide from what it finds.",
            formatter.resource
        ),
        impact: impact.to_owned(),
        fix,
    }
}
