//! When a lost update is proven: no way that the calls could have interleaved is harmless.

use super::Overwrite;
use crate::analysis::detect::serial::partial_sums;
use crate::analysis::detect::timeline::{Timeline, TimelineEvent};
use crate::analysis::meaning::{Access, CanonicalValue, Effect};

impl Overwrite<'_> {
    pub(super) fn is_proven(&self) -> bool {
        let Self { timeline, write, lost, .. } = *self;
        let landed_last =
            if self.is_one_turn() { self.first_issued_won() } else { self.in_sequence || self.shows(write) };
        // If either would have destroyed the other, it does not matter which landed last.
        let either_way = || !self.is_one_turn() && self.is_mutual() && would_destroy(timeline, lost, write);
        !timeline.has_unknown
            && self.values_differ()
            && self.surely_met()
            && would_destroy(timeline, write, lost)
            && (landed_last || either_way())
    }

    fn values_differ(&self) -> bool {
        let Self { write, lost, .. } = *self;
        let one_field = lost.is_outside_change() || lost.field() == write.field();
        lost.is_replace() && one_field && lost.value.is_some() && write.value.is_some() && lost.value != write.value
    }

    /// Calls of two sessions meet only if they are known to share a clock and, for a local resource, a host.
    fn surely_met(&self) -> bool {
        let Self { write, lost, basis, .. } = *self;
        let is_placed = |access: &Access| access.call.start.is_some() && access.is_placed();
        write.call.session == lost.call.session || [write.access, lost.access, basis.access].into_iter().all(is_placed)
    }
}

/// Whether `write`, landing after `other`, is sure to destroy a change that its author knew nothing of.
fn would_destroy(timeline: &Timeline, write: &TimelineEvent, other: &TimelineEvent) -> bool {
    let context = timeline.context;
    let Some(basis) = write.basis else { return false };
    let may_have_listed = basis.later_list.is_some_and(|list| !context.is_before(list.call, other.call));
    let may_have_been_briefed = basis.access.call.actor != write.call.actor
        && other.call.session == write.call.session
        && other.call.answered() < context.history.actor(write.call.actor).since;
    // A third write beside the read could have covered the other one before the read came to it.
    let is_third = |third: &TimelineEvent| third.index != write.index && !context.is_before(third.call, other.call);
    let may_have_been_covered = !context.is_before(basis.access.call, other.call)
        && timeline
            .mutations_near(other)
            .any(|third| is_third(third) && !context.is_before(basis.access.call, third.call));

    let may_have_known =
        may_have_listed || may_have_been_briefed || context.is_delegation(write.call.actor, other.call.actor);
    (context.is_whole)(&write.call.session)
        && !may_have_known
        && !may_have_been_covered
        && !may_be_excused(timeline, write, other, basis.access.value.as_ref())
}

/// Whether further mutations, landing between the two, could have put back the value that `write` had `seen`, or
/// would have left what it left anyway.
fn may_be_excused(
    timeline: &Timeline,
    write: &TimelineEvent,
    other: &TimelineEvent,
    seen: Option<&CanonicalValue>,
) -> bool {
    let is_before = |a: &TimelineEvent, b: &TimelineEvent| timeline.context.is_before(a.call, b.call);
    let mut between: Vec<&TimelineEvent> =
        timeline.mutations_near(other).chain(timeline.mutations_near(write)).collect();
    between.retain(|third| {
        ![other.index, write.index].contains(&third.index) && !is_before(third, other) && !is_before(write, third)
    });
    between.sort_by_key(|third| third.index);
    between.dedup_by_key(|third| third.index);

    let (mut values, mut deltas) = (vec![other.value.as_ref()], Vec::new());
    for third in between {
        match third.effect {
            Effect::Delta(Some(delta)) => deltas.push(delta),
            Effect::Replace { .. } if third.rule.is_blind() && third.value == write.value => return true,
            Effect::Replace { .. } if third.value.is_some() => values.push(third.value.as_ref()),
            _ => return true,
        }
    }
    let sums = partial_sums(&deltas);
    let is_a_sum_away = |value: Option<&CanonicalValue>| {
        let distance = seen
            .and_then(CanonicalValue::number)
            .zip(value.and_then(CanonicalValue::number))
            .map(|(seen, value)| seen - value);
        distance.is_some_and(|distance| sums.as_ref().is_none_or(|sums| sums.contains(&distance)))
    };
    values.into_iter().any(|value| value == seen || is_a_sum_away(value))
}
