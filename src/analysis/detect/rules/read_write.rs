//! A read overlaps a mutation of its resource.

use crate::analysis::detect::formatter::Formatter;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::analysis::detect::timeline::{Reliance, Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};

pub(super) const RULE: Rule = Rule {
    label: "read during a write",
    find: Some(|timelines, _| in_each(timelines, find)),
    gate_prevents: GatePrevents::ByLocking,
    setting: Some(Setting::ATOMIC),
    general: GeneralWording {
        heading: "Reads during a change",
        story: "a record was read while it was being changed",
        observed: "A read overlapped a change",
        expected: "The read should have come before the change began, or after it ended.",
        harm: "The risk is a decision made on a state that was out of date or half changed.",
        fix: "Read only after {tool} has returned, or have later writes present the version that was read.",
    },
};

fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    timeline.events.iter().filter(|event| event.saw_state()).filter_map(move |read| {
        // A list is expected to be a little behind, unless it was asked for in order to see the write.
        let was_issued_after =
            |write: &TimelineEvent| write.call.turn() == read.call.turn() && write.call.position < read.call.position;
        let write = timeline.overlapping(read).find(|write| read.is_read() || was_issued_after(write))?;
        let race_type = if write.index < read.index { RaceType::ReadAfterWrite } else { RaceType::WriteAfterRead };
        let grade = match read.reliance {
            // A database shows no write half done, and a read that missed one is for `lost_update` to judge.
            _ if write.is_statement() && write.rule.atomic => Grade::Low,
            Reliance::Unchecked => Grade::High,
            // This is how compare-and-set is meant to work.
            Reliance::Checked if write.guarded => Grade::Low,
            Reliance::Checked | Reliance::None => Grade::Medium,
        };
        let steps = [WitnessStep::evidence(read.access).remark("overlaps"), WitnessStep::culprit(write.access)];
        Some(Hit::new((Kind::ReadWrite, race_type), grade, timeline, steps, |formatter| {
            wording(formatter, read, write)
        }))
    })
}

fn wording(formatter: &Formatter, read: &TimelineEvent, write: &TimelineEvent) -> Wording {
    let writer =
        if read.call.actor == write.call.actor { "its own".to_owned() } else { format!("{}'s", formatter.who(write)) };
    let relied_on =
        if read.reliance == Reliance::Unchecked { " A later write was decided from that read." } else { "" };
    Wording {
        observed: format!(
            "{} {}{} while {writer} call of {} was changing it.{relied_on}",
            formatter.subject(read),
            formatter.did(read),
            formatter.at(read),
            formatter.tool(write)
        ),
        expected: format!("{} should have been read before the change began, or after it ended.", formatter.resource),
        impact: "The read may show the state from before the change, after it, or half way through.".to_owned(),
        fix: format!(
            "Call {} only after {} has returned, or have later writes present the version that was read.",
            formatter.tool(read),
            formatter.tool(write)
        ),
    }
}
