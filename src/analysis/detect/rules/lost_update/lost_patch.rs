//! Changes to different parts overlapped, and the next read lacks one of them. It is reported as a lost update.

use crate::analysis::detect::formatter::{Formatter, count, signed};
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::order::{Order, are_untimed_siblings};
use crate::analysis::detect::serial::partial_sums;
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::compare::{number_in, shows};
use crate::analysis::meaning::{Effect, Patch};
use crate::analysis::trace::Name;
use rust_decimal::Decimal;

/// How many edits of one pile-up are looked for in the later read.
const MAX_EDITS: usize = 256;

pub(super) fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    overlap_groups(timeline).filter_map(|overlap_group| {
        let read = timeline.later_read(&overlap_group).filter(|read| read.is_ok())?;
        [lost_delta, lost_edit, lost_field].into_iter().find_map(|find| find(timeline, &overlap_group, read))
    })
}

/// Each run of two or more mutations in which every one overlaps an earlier one, or may have.
fn overlap_groups<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Vec<&'a TimelineEvent<'a>>> {
    let mut mutations = timeline.mutations().peekable();
    let meet = |a: &TimelineEvent, b: &TimelineEvent| {
        timeline.context.order(a.call, b.call) == Order::Overlap || are_untimed_siblings(a.call, b.call)
    };
    std::iter::from_fn(move || {
        loop {
            let first = mutations.next()?;
            let (mut overlap_group, mut longest) = (Vec::new(), first);
            while let Some(next) = mutations.next_if(|next| meet(longest, next)) {
                longest = if next.call.during.end > longest.call.during.end { next } else { longest };
                overlap_group.push(next);
            }
            if !overlap_group.is_empty() {
                overlap_group.insert(0, first);
                return Some(overlap_group);
            }
        }
    })
}

fn lost_delta<'a>(
    timeline: &'a Timeline<'a>,
    overlap_group: &[&'a TimelineEvent<'a>],
    read: &'a TimelineEvent<'a>,
) -> Option<Hit<'a>> {
    let delta = |event: &&TimelineEvent| {
        if let Effect::Delta(delta) = event.effect { delta.filter(|_| event.is_ok()) } else { None }
    };
    let deltas: Vec<Decimal> = overlap_group.iter().map(delta).collect::<Option<_>>()?;
    let field =
        overlap_group[0].field().filter(|_| overlap_group.iter().all(|it| it.fields == overlap_group[0].fields));
    if overlap_group.iter().any(|it| !it.fields.overlap(&overlap_group[0].fields)) {
        return None;
    }
    let (source, before) = timeline.value_before(overlap_group[0], field)?;
    let (before, after) = (number_in(&before)?, number_in(&timeline.value(read, field)?)?);
    let expected = (before + deltas.iter().sum::<Decimal>()).normalize();
    if after == expected || !partial_sums(&deltas)?.contains(&(after - before)) {
        return None;
    }

    let missing = expected - after;
    let lost = deltas
        .iter()
        .position(|delta| *delta == missing)
        .filter(|_| deltas.iter().filter(|delta| **delta == missing).count() == 1);
    let shown = overlap_group.iter().enumerate().take(NEIGHBOURS).map(|(place, event)| {
        if lost == Some(place) {
            WitnessStep::culprit(event.access).remark("lost")
        } else {
            WitnessStep::culprit(event.access)
        }
    });
    let (first, calls) = (overlap_group[0], overlap_group.len());
    let steps = shown.chain([source, read].map(|event| WitnessStep::evidence(event.access)));
    Some(hit(timeline, overlap_group, steps, move |formatter| {
        let field = formatter.field(read);
        Wording {
            observed: format!(
                "{} ran at the same time{} and all reported success. They should have taken {field} from {before} to {expected}, but the next read found {after}.",
                count(calls, "adjustment"),
                formatter.at(first),
            ),
            expected: format!("In any order, one at a time, they give {expected}."),
            impact: format!("A change of {} is missing from {}.", signed(missing), formatter.resource),
            fix: format!("Make {} add its amount in one atomic step, or under a lock.", formatter.tool(first)),
        }
    }))
}

fn lost_edit<'a>(
    timeline: &'a Timeline<'a>,
    overlap_group: &[&'a TimelineEvent<'a>],
    read: &'a TimelineEvent<'a>,
) -> Option<Hit<'a>> {
    let patch = |event: &&'a TimelineEvent<'a>| {
        if let Effect::Patch(patch) = &event.access.effect { Some((*event, &**patch)) } else { None }
    };
    let edits: Vec<(&TimelineEvent, &Patch)> = overlap_group.iter().map(patch).collect::<Option<_>>()?;
    let content = read.content()?;
    let mut missing =
        edits.iter().take(MAX_EDITS).filter(|(edit, patch)| edit.is_ok() && patch.is_shown_by(&content) == Some(false));
    let is_edited_again = |edit: &TimelineEvent, patch| {
        edits.iter().any(|(other, own)| other.index != edit.index && own.could_undo(patch))
    };
    let &(lost, patch) = missing.find(|(edit, patch)| !is_edited_again(edit, patch))?;
    let sibling = || overlap_group.iter().copied().find(|other| other.index != lost.index && lost.call.start.is_none());
    let rival = timeline.overlapping(lost).next().or_else(sibling)?;

    let steps = [
        WitnessStep::culprit(lost.access).remark("lost"),
        WitnessStep::culprit(rival.access),
        WitnessStep::evidence(read.access),
    ];
    Some(hit(timeline, overlap_group, steps, move |formatter| {
        let text = formatter.quote(patch.new.first().map_or("", String::as_str));
        Wording {
            observed: format!(
                "{} put in {text}{} while {} was changing it too. Both reported success, but the next read does not have that text.",
                formatter.subject(lost),
                formatter.at(lost),
                if rival.call.actor == lost.call.actor {
                    format!("its other call of {}", formatter.tool(rival))
                } else {
                    formatter.who(rival).to_owned()
                },
            ),
            expected: format!("{} should hold both edits.", formatter.resource),
            impact: format!("The edit {text} is gone, and its agent was told that it was made."),
            fix: format!(
                "Run edits of one resource one at a time, or have {} hold a lock while it reads and writes.",
                formatter.tools(lost, rival)
            ),
        }
    }))
}

/// Each call sets a field of its own, but the tool stores the whole record.
fn lost_field<'a>(
    timeline: &'a Timeline<'a>,
    overlap_group: &[&'a TimelineEvent<'a>],
    read: &'a TimelineEvent<'a>,
) -> Option<Hit<'a>> {
    let writes = &overlap_group[..overlap_group.len().min(NEIGHBOURS)];
    let field =
        |write: &'a TimelineEvent<'a>| write.access.fields.names()?.first().filter(|name| read.fields.include(name));
    let now = |write| timeline.value(read, Some(field(write)?));
    let is_shown = |write| {
        now(write)
            .zip(field(write).and_then(|name| timeline.value(write, Some(name))))
            .map(|(now, written)| shows(&now, &written))
    };
    let is_alone =
        |write: &TimelineEvent| overlap_group.iter().filter(|other| other.fields.overlap(&write.fields)).count() == 1;
    let kept = writes.iter().copied().find(|&write| write.is_replace() && is_shown(write) == Some(true))?;
    let is_missing = |write: &'a TimelineEvent<'a>| match now(write) {
        Some(now) => {
            is_shown(write) == Some(false)
                && timeline
                    .value_before(overlap_group[0], field(write).map(Name::as_str))
                    .is_some_and(|(_, was)| was == now)
        }
        // A tool that is told which field to set would have made it.
        None => field(write).is_some() && write.rule.field.is_some() && write.operation() == kept.operation(),
    };
    let lost = writes
        .iter()
        .copied()
        .find(|&write| write.is_replace() && write.is_ok() && is_alone(write) && is_missing(write))?;

    let steps = [
        WitnessStep::culprit(lost.access).remark("lost"),
        WitnessStep::culprit(kept.access),
        WitnessStep::evidence(read.access),
    ];
    let hit = hit(timeline, overlap_group, steps, move |formatter| Wording {
        observed: format!(
            "{} {} to {}{} while another call was setting another field. Both reported success, but the next read has only the other.",
            formatter.subject(lost),
            formatter.did(lost),
            formatter.field(lost),
            formatter.at(lost),
        ),
        expected: format!("{} should hold both changes.", formatter.resource),
        impact: format!("The change to {} is gone, and its agent was told that it was made.", formatter.field(lost)),
        fix: format!(
            "Have {} write only its own field, or hold a lock while it reads and writes.",
            formatter.tools(lost, kept)
        ),
    });
    Some(Hit { field: field(lost).cloned(), ..hit })
}

fn hit<'a>(
    timeline: &'a Timeline<'a>,
    overlap_group: &[&TimelineEvent],
    steps: impl IntoIterator<Item = WitnessStep<'a>>,
    wording: impl Fn(&Formatter) -> Wording + Send + Sync + 'a,
) -> Hit<'a> {
    // If the tool is declared safe, or no overlap was seen, a change from outside may explain the read better.
    let is_doubtful = |event: &&TimelineEvent| {
        event.rule.commutative
            || event.rule.atomic
            || event.rule.is_guess()
            || !event.is_acknowledged()
            || event.call.start.is_none()
    };
    let is_placed = |event: &&TimelineEvent| event.is_placed() || event.call.session == overlap_group[0].call.session;
    let grade = Grade::proven_if(!overlap_group.iter().any(is_doubtful) && overlap_group.iter().all(is_placed));
    let hit = Hit::new((Kind::LostUpdate, RaceType::WriteAfterWrite), grade, timeline, steps, wording);
    Hit { also: overlap_group.iter().map(|event| event.index).collect(), ..hit }
}
