//! Patches overlapped, and the next read lacks one of them. It is reported as a lost update.

use crate::detect::hit::{Grade, Hit, Step, Wording};
use crate::detect::order::{Order, are_untimed_siblings};
use crate::detect::serial::partial_sums;
use crate::detect::timeline::{Event, NEIGHBOURS, Timeline};
use crate::detect::voice::{Voice, count, signed};
use crate::detect::{Kind, RaceType};
use crate::manifest::{Effect, Patch};
use rust_decimal::Decimal;

/// How many edits of one pile-up are looked for in the later read.
const MAX_EDITS: usize = 256;

pub(super) fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    tangles(timeline).filter_map(|tangle| {
        let read = timeline.later_read(&tangle).filter(|read| read.is_ok())?;
        lost_delta(timeline, &tangle, read).or_else(|| lost_edit(timeline, &tangle, read))
    })
}

/// Each run of two or more mutations in which every one overlaps an earlier one, or may have.
fn tangles<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Vec<&'a Event<'a>>> {
    let mut mutations = timeline.mutations().peekable();
    let meet = |a: &Event, b: &Event| {
        timeline.context.order(a.call, b.call) == Order::Overlap || are_untimed_siblings(a.call, b.call)
    };
    std::iter::from_fn(move || {
        loop {
            let first = mutations.next()?;
            let (mut tangle, mut longest) = (Vec::new(), first);
            while let Some(next) = mutations.next_if(|next| meet(longest, next)) {
                longest = if next.call.during.end > longest.call.during.end { next } else { longest };
                tangle.push(next);
            }
            if !tangle.is_empty() {
                tangle.insert(0, first);
                return Some(tangle);
            }
        }
    })
}

fn lost_delta<'a>(timeline: &'a Timeline<'a>, tangle: &[&'a Event<'a>], read: &'a Event<'a>) -> Option<Hit<'a>> {
    let delta =
        |event: &&Event| if let Effect::Delta(delta) = event.effect { delta.filter(|_| event.is_ok()) } else { None };
    let deltas: Vec<Decimal> = tangle.iter().map(delta).collect::<Option<_>>()?;
    let (source, before) = timeline.value_before(tangle[0])?;
    let (before, after) = (before.number()?, read.number()?);
    let expected = (before + deltas.iter().sum::<Decimal>()).normalize();
    if after == expected || !partial_sums(&deltas)?.contains(&(after - before)) {
        return None;
    }

    let missing = expected - after;
    let lost = deltas
        .iter()
        .position(|delta| *delta == missing)
        .filter(|_| deltas.iter().filter(|delta| **delta == missing).count() == 1);
    let shown = tangle.iter().enumerate().take(NEIGHBOURS).map(|(place, event)| {
        if lost == Some(place) { Step::culprit(event.access).remark("lost") } else { Step::culprit(event.access) }
    });
    let (first, calls) = (tangle[0], tangle.len());
    let steps = shown.chain([source, read].map(|event| Step::evidence(event.access)));
    Some(hit(timeline, tangle, steps, move |voice| {
        let field = voice.field(read);
        Wording {
            observed: format!(
                "{} ran at the same time{} and all reported success. They should have taken {field} from {before} to {expected}, but the next read found {after}.",
                count(calls, "adjustment"),
                voice.at(first),
            ),
            expected: format!("In any order, one at a time, they give {expected}."),
            impact: format!("A change of {} is missing from {}.", signed(missing), voice.resource),
            fix: format!("Make {} add its amount in one atomic step, or under a lock.", voice.tool(first)),
        }
    }))
}

fn lost_edit<'a>(timeline: &'a Timeline<'a>, tangle: &[&'a Event<'a>], read: &'a Event<'a>) -> Option<Hit<'a>> {
    let patch = |event: &&'a Event<'a>| {
        if let Effect::Patch(patch) = &event.access.effect { Some((*event, &**patch)) } else { None }
    };
    let edits: Vec<(&Event, &Patch)> = tangle.iter().map(patch).collect::<Option<_>>()?;
    let content = read.content()?;
    let mut missing =
        edits.iter().take(MAX_EDITS).filter(|(edit, patch)| edit.is_ok() && patch.is_shown_by(&content) == Some(false));
    let is_edited_again =
        |edit: &Event, patch| edits.iter().any(|(other, own)| other.index != edit.index && own.could_undo(patch));
    let &(lost, patch) = missing.find(|(edit, patch)| !is_edited_again(edit, patch))?;
    let sibling = || tangle.iter().copied().find(|other| other.index != lost.index && lost.call.start.is_none());
    let rival = timeline.overlapping(lost).next().or_else(sibling)?;

    let steps = [Step::culprit(lost.access).remark("lost"), Step::culprit(rival.access), Step::evidence(read.access)];
    Some(hit(timeline, tangle, steps, move |voice| {
        let text = voice.quote(patch.new.first().map_or("", String::as_str));
        Wording {
            observed: format!(
                "{} put in {text}{} while {} was changing it too. Both reported success, but the next read does not have that text.",
                voice.subject(lost),
                voice.at(lost),
                if rival.call.actor == lost.call.actor {
                    format!("its other call of {}", voice.tool(rival))
                } else {
                    voice.who(rival).to_owned()
                },
            ),
            expected: format!("{} should hold both edits.", voice.resource),
            impact: format!("The edit {text} is gone, and its agent was told that it was made."),
            fix: format!(
                "Run edits of one resource one at a time, or have {} hold a lock while it reads and writes.",
                voice.tools(lost, rival)
            ),
        }
    }))
}

fn hit<'a>(
    timeline: &'a Timeline<'a>,
    tangle: &[&Event],
    steps: impl IntoIterator<Item = Step<'a>>,
    wording: impl Fn(&Voice) -> Wording + Send + Sync + 'a,
) -> Hit<'a> {
    // If the tool is declared safe, or no overlap was seen, a change from outside may explain the read better.
    let is_doubtful =
        |event: &&Event| event.rule.commutative || event.rule.atomic || !event.is_ok() || event.call.start.is_none();
    let is_placed = |event: &&Event| event.is_placed() || event.call.session == tangle[0].call.session;
    let grade = Grade::proven_if(!tangle.iter().any(is_doubtful) && tangle.iter().all(is_placed));
    let hit = Hit::new((Kind::LostUpdate, RaceType::WriteAfterWrite), grade, timeline, steps, wording);
    Hit { also: tangle.iter().map(|event| event.index).collect(), ..hit }
}
