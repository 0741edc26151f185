//! A write was refused because its version was out of date.

use foldhash::HashMap;

use crate::detect::hit::{Grade, Hit, Step, Wording};
use crate::detect::rule::{GatePrevents, GeneralWording, Rule, in_each};
use crate::detect::timeline::{Event, Timeline};
use crate::detect::voice::Voice;
use crate::detect::{Kind, RaceType};
use crate::manifest::Outcome;

pub(super) const RULE: Rule = Rule {
    label: "version conflict",
    find: |timelines, _| in_each(timelines, find),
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
    let is_refused = |event: &Event| event.is_own && event.is_mutation() && event.outcome == Outcome::Refused;
    let Some(first) = timeline.events.iter().position(is_refused) else { return Vec::new() };
    let mut next_read = HashMap::default();
    let mut hits = Vec::new();
    for event in timeline.events[first..].iter().rev() {
        if event.saw_state() {
            next_read.insert(event.call.actor, event);
        } else if is_refused(event) {
            let fresh = next_read.get(&event.call.actor).copied().filter(|read| read.call.turn() != event.call.turn());
            let evidence = [event.basis.map(|basis| basis.access), fresh.map(|read| read.access)];
            let steps = evidence.into_iter().flatten().map(Step::evidence).chain([Step::culprit(event.access)]);
            let kind = (Kind::VersionConflict, RaceType::MissingSynchronization);
            hits.push(Hit::new(kind, Grade::low_if(fresh.is_some()), timeline, steps, move |voice| {
                wording(voice, event, fresh.is_some())
            }));
        }
    }
    hits
}

fn wording(voice: &Voice, write: &Event, read_again: bool) -> Wording {
    let (then, impact, fix) = if read_again {
        (
            "It then read again",
            "The version check worked, and nothing was lost.",
            "Nothing needs mending, unless such conflicts are frequent.".to_owned(),
        )
    } else {
        let fix = format!("When {} is refused, have the agent read again and redo its change.", voice.tool(write));
        ("It did not read again", "The refused change may never have been made.", fix)
    };
    Wording {
        observed: format!(
            "{}'s call of {} was refused{}{}. {then}.",
            voice.subject(write),
            voice.tool(write),
            voice.at(write),
            voice.error(write)
        ),
        expected: format!(
            "After a refusal, the agent should read {} again and decide from what it finds.",
            voice.resource
        ),
        impact: impact.to_owned(),
        fix,
    }
}
