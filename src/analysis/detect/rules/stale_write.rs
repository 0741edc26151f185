//! A value was replaced long after it was read.

use crate::analysis::detect::formatter::{Formatter, count, duration};
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::Access;

pub(super) const RULE: Rule = Rule {
    label: "stale write",
    find: Some(|timelines, _| in_each(timelines, find)),
    gate_prevents: GatePrevents::Always,
    setting: Some(Setting { of_tool: false, condition: "a read may be this old", line: "staleness_window = \"1h\"" }),
    general: GeneralWording {
        heading: "Changes from old information",
        story: "the agent wrote from what it had read long before",
        observed: "A write was decided from an old read",
        expected: "The agent should have read again first.",
        harm: "The risk is that a change made in between was overwritten.",
        fix: "Read again just before calling {tool}, or have it take the version from the read.",
    },
};

pub(super) fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    timeline.mutations().filter(|write| write.is_own).filter_map(move |write| {
        let basis = write.unprotected_basis()?.access;
        let age = Age::past_the_limit(timeline, basis, write)?;
        let is_contested = timeline
            .mutations_between(basis, write)
            .take(2 * NEIGHBOURS)
            .chain(timeline.overlapping(write))
            .any(|other| other.call.actor != write.call.actor);
        // A person took a while to approve: a decision does not go stale as a computed number does.
        let grade = Grade::low_if(write.number().is_none() && !is_contested);
        let steps = [WitnessStep::evidence(basis), WitnessStep::culprit(write.access).remark("stale")];
        let wording = move |formatter: &Formatter| wording(formatter, basis, write, age, is_contested);
        Some(Hit::new((Kind::StaleWrite, RaceType::WriteAfterRead), grade, timeline, steps, wording))
    })
}

#[derive(Clone, Copy)]
enum Age {
    Nanos { age: i64, limit: i64 },
    Turns { age: u32, limit: u32 },
}

impl Age {
    fn past_the_limit(timeline: &Timeline, basis: &Access, write: &TimelineEvent) -> Option<Self> {
        let (manifest, basis, write) = (timeline.context.manifest, basis.call, write.call);
        let by_time = || {
            let age = write.end.or(write.start)?.0 - basis.end?.0;
            let limit = i64::try_from(manifest.staleness_window.as_nanos()).ok()?;
            (age > limit).then_some(Self::Nanos { age, limit })
        };
        let by_turns = || {
            let age = write.turns_taken.checked_sub(basis.turns_taken).filter(|_| basis.actor == write.actor)?;
            manifest.staleness_turns.filter(|limit| age > *limit).map(|limit| Self::Turns { age, limit })
        };
        by_time().or_else(by_turns)
    }
}

fn wording(formatter: &Formatter, basis: &Access, write: &TimelineEvent, age: Age, is_contested: bool) -> Wording {
    let (age, limit) = match age {
        Age::Nanos { age, limit } => (duration(age), duration(limit)),
        Age::Turns { age, limit } => (count(age as usize, "turn"), count(limit as usize, "turn")),
    };
    let impact = if is_contested {
        "Someone else changed it in that time."
    } else {
        "Any change made in that time outside these traces was overwritten."
    };
    Wording {
        observed: format!(
            "{} {}{}, {age} after it {}, and did not look again.",
            formatter.subject(write),
            formatter.did(write),
            formatter.at(write),
            formatter.did(basis)
        ),
        expected: format!("A write to {} should follow a read that is at most {limit} old.", formatter.resource),
        impact: impact.to_owned(),
        fix: format!(
            "Read again just before calling {}, or have it take the version from the read.",
            formatter.tool(write)
        ),
    }
}
