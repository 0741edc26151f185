//! When a lost update is proven: no way that the calls could have interleaved is harmless.

use serde_json::Value;

use super::Overwrite;
use super::doubts::{may_be_apart, may_have_been_refused, stray_numbers};
use crate::analysis::detect::hit::Grade;
use crate::analysis::detect::rules::set_different_fields;
use crate::analysis::detect::serial::partial_sums;
use crate::analysis::detect::timeline::TimelineEvent;
use crate::analysis::meaning::compare::{are_equal, is_derived, number_in, shows};
use crate::analysis::meaning::{Access, CanonicalValue, Certainty, Effect, descendants, field_named};

impl Overwrite<'_> {
    pub(super) fn grade(&self) -> Grade {
        let Self { write, lost, .. } = *self;
        // With no key, a guessed name such as `profile` most likely stands for each user's own.
        let may_be_private =
            write.rule.is_guess() && write.resource.keys.is_empty() && write.call.session != lost.call.session;
        match () {
            () if set_different_fields(write, lost) || may_be_private && !self.is_derived(write) => Grade::Low,
            () if !self.shows_the_loss() || !self.is_meaning_sure() && !self.fits_the_guess() => Grade::Medium,
            () if self.may_have_failed(write, lost) || self.may_have_failed(lost, write) => Grade::Medium,
            () if self.is_basis_outdated || !self.is_meaning_sure() || !self.is_fully_recorded() => Grade::High,
            () => Grade::Proven,
        }
    }

    fn shows_the_loss(&self) -> bool {
        let Self { timeline, write, lost, basis, .. } = *self;
        let landed_last =
            if self.is_one_turn() { self.first_issued_won() } else { self.in_sequence || self.is_shown(write) };
        // If either would have destroyed the other, it does not matter which landed last.
        let either_way = || !self.is_one_turn() && self.is_mutual() && self.would_destroy(lost, write);
        let is_once_only = || !write.rule.once_per.is_empty() && self.is_double_claim();
        let first = if lost.index < basis.access.index { lost.access } else { basis.access };
        (self.dropped().is_some_and(|dropped| !dropped.is_empty()) || is_once_only())
            && !timeline
                .has_unknown_within(first, if lost.call.during.end > write.call.during.end { lost } else { write })
            && self.surely_met()
            && self.would_destroy(write, lost)
            && (landed_last || either_way())
    }

    /// Whether it is known that the write replaces, and that it went by what was read.
    fn is_meaning_sure(&self) -> bool {
        let Self { write, lost, basis, .. } = *self;
        if [write.access, lost.access, basis.access].iter().any(|access| access.rule.is_guess()) {
            // The witness bears a guess out if both wrote what they had plainly made from their read.
            return self.fits_the_guess()
                && self.is_derived(write)
                && (lost.is_outside_change() || self.is_derived(lost));
        }
        // A manifest says `blind` of a tool that goes by no read. Of any other, the values have to show that it did.
        let (seen, written) = (self.seen(), self.value(write));
        let went_by_the_read = seen.zip(written).is_some_and(|(seen, written)| {
            is_vacant(&seen)
                || written.is_null()
                || shows(&seen, &written)
                || is_derived(&seen, &written)
                || number_in(&seen).and(number_in(&written)).is_some()
        });
        write.rule.certainty == Certainty::Declared || !write.rule.once_per.is_empty() || went_by_the_read
    }

    /// Both read one value of one record and wrote a field of that very name, and no read says otherwise.
    fn fits_the_guess(&self) -> bool {
        let Self { write, lost, basis, .. } = *self;
        let is_shown = |field: &str| descendants(&basis.access.shown()).any(|part| field_named(part, field).is_some());
        let has_the_name = self.field.as_deref().is_some_and(is_shown);
        let read_the_same = || {
            lost.basis
                .and_then(|theirs| self.value(theirs.access))
                .zip(self.seen())
                .is_some_and(|(a, b)| are_equal(&a, &b))
        };
        has_the_name
            && !write.resource.keys.is_empty()
            && (lost.is_outside_change() || write.call.origin.service == lost.call.origin.service && read_the_same())
            && (self.later_read.is_none() || self.is_shown(write))
    }

    fn is_derived(&self, write: &TimelineEvent) -> bool {
        write.is_replace()
            && self.seen().zip(self.value(write)).is_some_and(|(seen, written)| is_derived(&seen, &written))
    }

    /// Both are known to have worked, and no call that was not fetched could be a fresher read.
    fn is_fully_recorded(&self) -> bool {
        let Self { timeline, write, lost, basis, .. } = *self;
        let is_whole = |write: &Access, basis: &Access| {
            // A store keeps or drops a trace whole, but a plain log has no traces to keep.
            (timeline.context.is_whole)(&write.call.session)
                || write.call.span_id.is_some()
                    && write.call.trace_id == basis.call.trace_id
                    && !timeline.context.history.partial_traces.contains(&write.call.trace_id)
        };
        let theirs_is_whole = self.in_sequence || lost.basis.is_none_or(|theirs| is_whole(lost, theirs.access));
        let has_worked = |write: &TimelineEvent| write.is_acknowledged() || self.read_back(write).is_some();
        has_worked(lost)
            && (has_worked(write) || self.is_shown(write))
            && is_whole(write, basis.access)
            && theirs_is_whole
    }

    fn may_have_failed(&self, write: &TimelineEvent, other: &TimelineEvent) -> bool {
        may_have_been_refused(write, other) && !self.is_shown(write) && self.read_back(write).is_none()
    }

    /// The next read after a write, if it shows that write.
    fn read_back(&self, write: &TimelineEvent) -> Option<&TimelineEvent<'_>> {
        let read = self.timeline.later_read(&[write])?;
        shows(&self.value(read)?, &self.value(write)?).then_some(read)
    }

    /// Calls of two sessions meet only if they are known to share a clock and a store.
    fn surely_met(&self) -> bool {
        let Self { write, lost, basis, .. } = *self;
        let calls = [write.access, lost.access, basis.access];
        let is_one_service = write.call.origin.service == lost.call.origin.service || lost.is_outside_change();
        let is_one_store = calls.iter().all(|access| access.is_placed())
            && (is_one_service || !write.rule.is_inferred())
            && !may_be_apart(write, lost);
        let was_seen_by = |write: &TimelineEvent, other: &TimelineEvent| {
            self.read_back(write).is_some_and(|read| {
                read.call.session == other.call.session || is_one_service && read.call.session != write.call.session
            })
        };
        write.call.session == lost.call.session
            || calls.iter().all(|access| access.call.start.is_some())
                && (is_one_store || was_seen_by(write, lost) || was_seen_by(lost, write))
    }

    /// Whether `write`, landing after `other`, is sure to destroy a change that its author knew nothing of.
    fn would_destroy(&self, write: &TimelineEvent, other: &TimelineEvent) -> bool {
        let (timeline, context) = (self.timeline, self.timeline.context);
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

        // A read beside it that shows neither the old value nor the new may show that the tool does something else.
        let is_unexplained = other.rule.certainty != Certainty::Declared
            && !context.is_before(basis.access.call, other.call)
            && !self.shows_what_was_there(basis.access, other);
        let may_have_known =
            may_have_listed || may_have_been_briefed || context.is_delegation(write.call.actor, other.call.actor);
        let is_in_doubt = may_have_known || may_have_been_covered || is_unexplained;
        !is_in_doubt && !self.may_be_excused(write, other, self.value(basis.access).as_ref())
    }

    fn shows_what_was_there(&self, read: &Access, write: &TimelineEvent) -> bool {
        let was = self.timeline.value_before(write, self.field.as_deref()).map(|(_, was)| was);
        let was = was.or_else(|| self.value(write.basis?.access));
        was.zip(self.value(read)).is_some_and(|(was, seen)| are_equal(&was, &seen))
    }

    /// Whether further mutations, landing between the two, could have put back the value that `write` had `seen`, or
    /// would have left what it left anyway.
    fn may_be_excused(&self, write: &TimelineEvent, other: &TimelineEvent, seen: Option<&Value>) -> bool {
        let timeline = self.timeline;
        let is_before = |a: &Access, b: &Access| timeline.context.is_before(a.call, b.call);
        let mut between: Vec<&TimelineEvent> =
            timeline.mutations_near(other).chain(timeline.mutations_near(write)).collect();
        between.retain(|third| {
            ![other.index, write.index].contains(&third.index)
                && self.touches(third)
                && !is_before(third, other)
                && !is_before(write, third)
        });
        between.sort_by_key(|third| third.index);
        between.dedup_by_key(|third| third.index);
        let Some(stray) = stray_numbers(timeline, write, other) else { return true };
        if !other.is_replace() {
            // What it left depends on all that came before it, so nothing may be unsure of its place.
            let is_unsure = |third: &TimelineEvent| {
                self.touches(third) && !is_before(third, self.basis.access) && !is_before(self.basis.access, third)
            };
            return !between.is_empty()
                || !stray.is_empty()
                || timeline.mutations_near(self.basis.access).any(is_unsure);
        }

        let mut values = vec![self.value(other)];
        values.extend(stray.iter().map(|number| Some(CanonicalValue::Number(*number).to_json())));
        let mut deltas = Vec::from_iter(stray.iter().flat_map(|number| [*number, -*number]));
        if values[1..].contains(&self.value(write)) {
            return true;
        }
        for third in between {
            match (&third.effect, self.value(third)) {
                (Effect::Delta(Some(delta)), _) => deltas.push(*delta),
                (Effect::Replace { .. }, value) if third.rule.is_blind() && value == self.value(write) => return true,
                (Effect::Replace { .. }, value @ Some(_)) => values.push(value),
                _ => return true,
            }
        }
        let sums = partial_sums(&deltas);
        let is_a_sum_away = |value: &Value| {
            let distance =
                seen.and_then(number_in).zip(number_in(value)).and_then(|(seen, value)| seen.checked_sub(value));
            distance.is_some_and(|distance| sums.as_ref().is_none_or(|sums| sums.contains(&distance)))
        };
        values.iter().flatten().any(|value| seen.is_some_and(|seen| are_equal(value, seen)) || is_a_sum_away(value))
    }
}

fn is_vacant(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}
