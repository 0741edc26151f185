//! Any other overlap with a successful mutation in it.

use crate::detect::hit::{Grade, Hit, Step, Wording};
use crate::detect::timeline::Timeline;
use crate::detect::{Kind, RaceType};

/// `explained` says for each call whether another rule already blames it.
pub(super) fn find<'a>(timeline: &'a Timeline<'a>, explained: &[bool]) -> impl Iterator<Item = Hit<'a>> {
    let events = timeline
        .events
        .iter()
        .filter(|event| !explained[event.index] && (event.is_mutation() || event.is_observation()));
    events.filter_map(move |event| {
        let write = timeline.overlapping(event).find(|write| write.is_ok() && !explained[write.index])?;
        let other = if event.is_mutation() { Step::culprit(event.access) } else { Step::evidence(event.access) };
        let kind = (Kind::ConcurrentAccess, RaceType::MissingSynchronization);
        Some(Hit::new(kind, Grade::Low, timeline, [Step::culprit(write.access), other.remark("overlaps")], |voice| {
            Wording {
                observed: format!(
                    "{} {}{} while a call of {} was under way.",
                    voice.subject(write),
                    voice.did(write),
                    voice.at(write),
                    voice.tool(event)
                ),
                expected: format!(
                    "Such calls may overlap on {}, if the tools behave as they are described.",
                    voice.resource
                ),
                impact: "No harm is seen.".to_owned(),
                fix: "Nothing needs mending, unless the tools are less safe than they are described.".to_owned(),
            }
        }))
    })
}
