//! One write over one other, and whether anything was lost by that.

use rust_decimal::Decimal;
use serde_json::Value;

use super::MAX_SINCE;
use crate::analysis::detect::basis::Basis;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep};
use crate::analysis::detect::order::{Order, are_untimed_siblings};
use crate::analysis::detect::rules::set_different_fields;
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::compare::{are_equal, dropped, holds, number_in, shows};
use crate::analysis::meaning::{Access, CanonicalValue, Effect, Fields, field_named, is_bookkeeping};
use crate::analysis::trace::Name;
use crate::analysis::trace::text::has_name;

/// How many of the fields that both writes set are compared.
const MAX_FIELDS: usize = 64;

#[derive(Clone)]
pub(super) struct Overwrite<'a> {
    pub(super) timeline: &'a Timeline<'a>,
    pub(super) write: &'a TimelineEvent<'a>,
    pub(super) basis: Basis<'a>,
    pub(super) lost: &'a TimelineEvent<'a>,
    /// `None` for the whole resource.
    pub(super) field: Option<Name>,
    /// The lost write surely ended before this one started.
    pub(super) in_sequence: bool,
    /// The lost write had even ended before the basis was read.
    pub(super) is_basis_outdated: bool,
    pub(super) later_read: Option<&'a TimelineEvent<'a>>,
}

impl<'a> Overwrite<'a> {
    pub(super) fn new(
        timeline: &'a Timeline<'a>,
        write: &'a TimelineEvent<'a>,
        basis: Basis<'a>,
        lost: &'a TimelineEvent<'a>,
    ) -> Option<Self> {
        let is_basis_outdated = timeline.context.is_before(lost.call, basis.access.call);
        let was_missed =
            || timeline.write_missed_by(basis.access).is_some_and(|missed| missed.write.index == lost.index);
        if is_basis_outdated && !was_missed() {
            return None;
        }
        let in_sequence = timeline.context.is_before(lost.call, write.call);
        let later_read =
            timeline.later_read(&[lost, write]).or_else(|| in_sequence.then(|| timeline.later_read(&[write]))?);
        let whole = Self { timeline, write, basis, lost, field: None, in_sequence, is_basis_outdated, later_read };
        if set_different_fields(write, lost) {
            return (whole.may_be_one_field() && whole.is_unseen(lost, basis.access)).then_some(whole);
        }
        let mut cases = whole.common_fields().into_iter().map(|field| Self { field, ..whole.clone() });
        cases.find(|case| case.is_loss() && case.landed_last() && !case.is_contradicted())
    }

    /// Two tools may each have a name of their own for one field. A record that has both names rules that out.
    fn may_be_one_field(&self) -> bool {
        let Self { write, lost, basis, .. } = *self;
        let is_shown =
            |write: &Access| write.field().is_none_or(|field| field_named(&basis.access.shown(), field).is_some());
        lost.is_replace()
            && write.operation() != lost.operation()
            && !write.is_statement()
            && !(is_shown(write) && is_shown(lost))
    }

    fn common_fields(&self) -> Vec<Option<Name>> {
        let Self { write, lost, .. } = *self;
        let record = (write.fields == Fields::Whole(None) && lost.fields == write.fields)
            .then_some(lost.value.as_ref())
            .flatten();
        let record = record.map(CanonicalValue::to_json).filter(|_| write.effect != Effect::Delete);
        let mut names: Vec<Name> = match (lost.fields.names().or(write.fields.names()), record) {
            (Some(names), _) => {
                names.iter().filter(|name| write.fields.include(name)).take(MAX_FIELDS).cloned().collect()
            }
            (None, Some(Value::Object(record))) => record.keys().take(MAX_FIELDS).map(Name::from).collect(),
            (None, _) => return vec![None],
        };
        if names.len() > 1 {
            names.retain(|name| !is_bookkeeping(name));
        }
        names.into_iter().map(Some).collect()
    }

    pub(super) fn value(&self, access: &Access) -> Option<Value> {
        self.timeline.value(access, self.field.as_deref())
    }

    pub(super) fn touches(&self, access: &Access) -> bool {
        self.field.as_ref().is_none_or(|field| access.fields.include(field))
    }

    /// What the writer took the field to hold.
    pub(super) fn seen(&self) -> Option<Value> {
        self.value(self.basis.access)
    }

    /// What the field held after the lost write.
    pub(super) fn theirs(&self) -> Option<Value> {
        let Effect::Delta(_) = self.lost.effect else {
            return self.value(self.lost).filter(|_| !matches!(self.lost.effect, Effect::Patch(_)));
        };
        Some(CanonicalValue::Number(number_in(&self.seen()?)?.checked_add(self.sum_of_deltas()?)?).to_json())
    }

    /// What was added since the basis; `None` unless every mutation of the field since then is a known delta.
    fn sum_of_deltas(&self) -> Option<Decimal> {
        let since = Some(self.timeline.mutations_between(self.basis.access, self.write))
            .filter(|all| (1..=MAX_SINCE).contains(&all.len()))?;
        let mut others =
            since.filter(|other| self.touches(other) && other.call.actor != self.write.call.actor).peekable();
        others.peek()?;
        others.try_fold(Decimal::ZERO, |sum, other| match other.effect {
            Effect::Delta(delta) if other.is_ok() => sum.checked_add(delta?),
            _ => None,
        })
    }

    /// The members, lines or values of the lost write that this one does not keep; `None` if the values are not known.
    pub(super) fn dropped(&self) -> Option<Vec<Value>> {
        let written = self.value(self.write)?;
        let Effect::Patch(patch) = &self.lost.effect else {
            return Some(dropped(self.seen().as_ref(), &self.theirs()?, &written));
        };
        let content = written.as_str().map_or_else(|| written.to_string(), str::to_owned);
        let is_kept = patch.is_shown_by(&content)?;
        Some(patch.new.iter().filter(|_| !is_kept).map(|new| Value::from(new.trim())).collect())
    }

    /// Whether the write, landing after the other, takes away something that its author did not know of.
    fn is_loss(&self) -> bool {
        let Self { write, lost, basis, .. } = *self;
        // Its own write to another field told it nothing of this one, so it went by no value of it.
        let is_blind = basis.access.is_mutation() && !self.touches(basis.access);
        if is_blind || self.is_superseded() || !(self.is_basis_outdated || self.is_unseen(lost, basis.access)) {
            return false;
        }
        let (seen, theirs, written) = (self.seen(), self.theirs(), self.value(write));
        let are_the_same =
            |a: &Option<Value>, b: &Option<Value>| a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| are_equal(a, b));
        if are_the_same(&seen, &theirs)
            || self.sum_of_deltas() == Some(Decimal::ZERO)
            || self.was_told(theirs.as_ref())
            || theirs.as_ref().is_some_and(|theirs| self.was_told_elsewhere(theirs))
        {
            return false;
        }
        let dropped = self.dropped();
        if self.is_one_turn() && self.in_sequence {
            // One model output knows all its own calls, so it means its last value. But it may forget that each replaces all.
            let is_part = |part: &Value| Some(part) != theirs.as_ref();
            return lost.is_replace() && dropped.is_some_and(|dropped| dropped.iter().any(is_part));
        }
        if are_the_same(&theirs, &written) {
            // Two sales of 3 both give 97.
            return written.as_ref().is_some_and(|it| CanonicalValue::from(it).number().is_some())
                || self.is_double_claim();
        }
        dropped.is_none_or(|dropped| !dropped.is_empty())
    }

    /// Both found it free, both marked it as taken, and that matters: it may be done once, or both went on with it.
    pub(super) fn is_double_claim(&self) -> bool {
        let Self { timeline, write, lost, .. } = *self;
        let goes_on = |claim: &TimelineEvent| {
            let mut later = timeline.after(claim).iter().take(4 * NEIGHBOURS);
            later.any(|next| {
                next.call.actor == claim.call.actor && next.took_effect() && next.call.turn() != claim.call.turn()
            })
        };
        let is_equal = self
            .value(write)
            .zip(self.theirs())
            .is_some_and(|(written, theirs)| !written.is_null() && are_equal(&written, &theirs));
        is_equal
            && self.seen().is_some()
            && self.is_mutual()
            && (!write.rule.once_per.is_empty() || !write.rule.commutative && goes_on(write) && goes_on(lost))
    }

    /// A later mutation settled what the field held, and is the one to judge.
    fn is_superseded(&self) -> bool {
        let Self { timeline, write, lost, .. } = *self;
        let is_between = |other: &TimelineEvent| {
            timeline.context.is_before(lost.call, other.call) && timeline.context.is_before(other.call, write.call)
        };
        let covers = |other: &TimelineEvent| match (&other.effect, &lost.effect) {
            (Effect::Delta(_), Effect::Delta(_)) => other.call.actor != write.call.actor,
            _ => other.is_replace() && (self.field.is_some() || other.fields.names().is_none()),
        };
        let mut between = timeline.mutations_between(lost, write).take(2 * NEIGHBOURS);
        between.any(|other| other.is_ok() && self.touches(other) && covers(other) && is_between(other))
    }

    /// Whether `basis` did not show what `mutation` did. Where they overlap, only values can tell.
    pub(super) fn is_unseen(&self, mutation: &TimelineEvent, basis: &Access) -> bool {
        match (self.timeline.context.order(basis.call, mutation.call), &mutation.effect) {
            (Order::Before, _) => true,
            (Order::After, _) => false,
            _ if !basis.is_read() || basis.resource.is_wildcard => false,
            (_, Effect::Replace { .. }) => {
                self.value(basis).zip(self.value(mutation)).is_some_and(|(seen, theirs)| !shows(&seen, &theirs))
            }
            (_, Effect::Patch(patch)) if basis.effect == Effect::Read { partial: false } && !basis.call.result.cut => {
                basis.content().and_then(|content| patch.is_shown_by(&content)) == Some(false)
            }
            _ => false,
        }
    }

    /// Whether another result, such as a list or a refusal, showed the writer the new value in time.
    fn was_told(&self, theirs: Option<&Value>) -> bool {
        let Self { timeline, write, lost, .. } = *self;
        let (Some(field), Some(theirs)) = (&self.field, theirs) else { return false };
        let since = timeline.after(lost).iter().take_while(|event| event.index < write.index).take(4 * NEIGHBOURS);
        let mut own =
            since.filter(|event| event.call.actor == write.call.actor && event.call.answered() < write.call.decided);
        own.any(|event| {
            let told =
                if event.is_observation() { self.value(event) } else { field_named(&event.shown(), field).cloned() };
            told.is_some_and(|told| shows(&told, theirs))
        })
    }

    /// The same for a call that is not known to show the record: one that names it, and whose result has the new value.
    fn was_told_elsewhere(&self, theirs: &Value) -> bool {
        let Self { timeline, write, lost, .. } = *self;
        let (context, text) = (timeline.context, CanonicalValue::from(theirs).to_string());
        let Some(key) = timeline.resource.keys.last().and_then(|key| key.rsplit('/').next()) else { return false };
        let is_telling = (theirs.is_number() || theirs.is_string()) && text.len() > 1 && text != key;
        let earlier =
            context.history.earlier_calls(write.index).take(NEIGHBOURS).map(|call| &context.history.calls[call]);
        let mut since =
            earlier.filter(|call| context.is_before(lost.call, call) && call.answered() < write.call.decided);
        is_telling
            && since.any(|call| {
                let names_it = has_name(call.args.json(), key) || call.result.mentions(key);
                names_it && call.result.mentions(&text) && !has_name(call.args.json(), &text)
            })
    }

    /// Of two overlapping writes, the one that evidently landed last is the one that overwrote.
    fn landed_last(&self) -> bool {
        let Self { write, lost, .. } = *self;
        if are_untimed_siblings(lost.call, write.call) {
            return self.first_issued_won();
        }
        let ends_later = (lost.call.during.end, lost.index) > (write.call.during.end, write.index);
        let is_reversed = match (self.is_shown(write), self.is_shown(lost)) {
            (true, false) => false,
            (false, true) => true,
            _ => ends_later && self.is_mutual(),
        };
        self.in_sequence || !is_reversed
    }

    /// Whether the reads rule the loss out: what was to be lost is still there, or the two never had one record.
    fn is_contradicted(&self) -> bool {
        let Self { timeline, write, lost, basis, .. } = *self;
        let echo = self
            .field
            .as_ref()
            .filter(|_| write.effect != Effect::Delete)
            .and_then(|field| field_named(&write.shown(), field).cloned());
        let written = self.value(write);
        let keeps_it = |after: &Value| {
            let is_kept =
                |part: &Value| holds(after, part) && !written.as_ref().is_some_and(|written| holds(written, part));
            self.dropped().is_some_and(|dropped| !dropped.is_empty() && dropped.iter().all(is_kept))
        };
        let read = self.later_read.and_then(|read| self.value(read));
        if self.in_sequence && read.iter().chain(&echo).any(keeps_it) {
            return true;
        }
        let is_alike = |other: &&Access| {
            other.is_read() && other.operation() == basis.access.operation() && other.effect == basis.access.effect
        };
        let Some(other) = lost.basis.map(|basis| basis.access).filter(is_alike) else { return false };
        let (first, second) =
            if other.index < basis.access.index { (other, basis.access) } else { (basis.access, other) };
        let differ = self.value(first).zip(self.value(second)).is_some_and(|(a, b)| !are_equal(&a, &b));
        differ
            && write.call.session != lost.call.session
            && !write.is_known_shared()
            && timeline.is_quiet(first, second)
    }

    /// Whether the later read found this write's value.
    pub(super) fn is_shown(&self, write: &TimelineEvent) -> bool {
        let values =
            self.later_read.filter(|_| write.is_replace()).and_then(|read| self.value(read).zip(self.value(write)));
        values.is_some_and(|(read, written)| shows(&read, &written))
    }

    pub(super) fn first_issued_won(&self) -> bool {
        self.is_shown(self.write) && !self.is_shown(self.lost) && self.write.call.position < self.lost.call.position
    }

    pub(super) fn is_one_turn(&self) -> bool {
        self.write.call.turn() == self.lost.call.turn()
    }

    /// Neither write had seen the other, so one was lost whichever landed last.
    pub(super) fn is_mutual(&self) -> bool {
        self.lost.unprotected_basis().is_some_and(|basis| self.is_unseen(self.write, basis.access))
    }

    pub(super) fn into_hit(self, grade: Grade) -> Hit<'a> {
        let Self { timeline, write, lost, .. } = self;
        let is_claim = self.is_double_claim();
        let is_sure = grade != Grade::Low && (self.in_sequence || self.is_shown(write));
        let remark = if is_claim {
            "took it first"
        } else if is_sure {
            "lost"
        } else {
            "may be lost"
        };
        let is_needed =
            is_claim || self.is_basis_outdated || !self.in_sequence && self.is_mutual() || write.rule.is_guess();
        let rival_basis = lost.basis.filter(|_| is_needed).map(|basis| basis.access);
        let evidence = [Some(self.basis.access), rival_basis, self.later_read.map(|read| read.access)];
        let culprits = [WitnessStep::culprit(lost.access).remark(remark), WitnessStep::culprit(write.access)];
        let steps = evidence.into_iter().flatten().map(WitnessStep::evidence).chain(culprits);
        let (field, outdated_write) = (self.field.clone(), Some(write).filter(|_| grade != Grade::Low && !is_claim));
        let kind = (Kind::LostUpdate, RaceType::WriteAfterRead);
        Hit {
            field,
            outdated_write,
            ..Hit::new(kind, grade, timeline, steps, move |formatter| self.wording(formatter))
        }
    }
}
