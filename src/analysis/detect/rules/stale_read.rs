//! A read returned a value older than a write that had finished before it began.

use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::outdated::MissedWrite;
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, in_each};
use crate::analysis::detect::timeline::Timeline;
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::trace::Name;

pub(super) const RULE: Rule = Rule {
    label: "stale read",
    find: Some(|timelines, _| in_each(timelines, find)),
    gate_prevents: GatePrevents::Never,
    setting: None,
    general: GeneralWording {
        heading: "Outdated reads",
        story: "a read showed what had already been changed",
        observed: "A read returned what an earlier write had replaced",
        expected: "The read should have shown that write.",
        harm: "The risk is a decision made on an old value.",
        fix: "Read from where {tool} writes, and not from a cache, a replica or an old snapshot.",
    },
};

fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    timeline.events.iter().filter(|event| event.is_own && event.is_read() && event.saw_state()).filter_map(move |read| {
        let MissedWrite { write, field, older } = timeline.write_missed_by(read)?;
        let steps = [
            WitnessStep::evidence(older.access),
            WitnessStep::culprit(write.access),
            WitnessStep::evidence(read.access).remark("outdated"),
        ];
        let hit = Hit::new((Kind::StaleRead, RaceType::ReadAfterWrite), Grade::Medium, timeline, steps, |formatter| Wording {
            observed: format!(
                "{} {}{}. After that call had ended, {} still {}{}.",
                formatter.subject(write),
                formatter.did(write),
                formatter.at(write),
                formatter.who(read),
                formatter.did(read),
                formatter.at(read),
            ),
            expected: format!("A read of {} should show every write that has finished.", formatter.resource),
            impact: "The reader was told an old value, unless the write never landed or was put back outside these traces.".to_owned(),
            fix: format!(
                    "Have {} read from where the write went, and not from a cache, a replica or an old snapshot.",
                    formatter.tool(read)
                ),
            });
        Some(Hit { field: field.map(Name::from), ..hit })
    })
}
