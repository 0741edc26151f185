//! What a record would hold if no change to it had been lost.

use rust_decimal::Decimal;
use serde_json::Value;

use super::hit::Hit;
use super::timeline::{Timeline, TimelineEvent};
use crate::analysis::meaning::compare::{is_derived, number_in};
use crate::analysis::meaning::{Access, Effect};

/// On a record with more accesses than this after a loss, no figure is given.
const MAX_EVENTS: usize = 256;
const MAX_MEMBERS: usize = 256;
const MAX_FIELDS: usize = 64;

/// A value to which two changes can both be applied.
#[derive(Clone, Debug)]
pub(super) enum Amount {
    Number(Decimal),
    /// Plain values, each once, whose order does not count.
    Members(Vec<Value>),
}

pub(super) struct Intent<'a> {
    /// The access from which the record was followed.
    pub(super) since: &'a Access<'a>,
    pub(super) field: Option<&'a str>,
    /// What the write at fault seems to have meant to add to a number.
    pub(super) change: Option<Decimal>,
    /// What the record holds after the last call on it, unless that depends on which write landed last.
    pub(super) held: Option<Amount>,
    /// What it should hold.
    pub(super) expected: Amount,
    /// Other writes than the lost one and the one at fault went into that.
    pub(super) has_more_writes: bool,
}

/// Why there is no figure.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum NoFigure {
    #[error(
        "The values are not known, or are neither numbers nor lists of plain values, so two changes cannot be combined."
    )]
    NotCombinable,
    #[error(
        "Over {MAX_EVENTS} calls touched the record after the first loss, or a list has over {MAX_MEMBERS} members."
    )]
    TooMany,
    #[error("A write got no clear answer, so it is not known whether it took effect.")]
    UnknownOutcome,
    #[error("A later write set a value of its own.")]
    OwnValue,
    #[error("A later write set the record to the very value that it should have had, which may be the repair.")]
    MayBeRepaired,
    #[error("A later read shows a change that is not in these traces.")]
    UnseenWrite,
    #[error("Calls overlapped, and nothing shows in which order they took effect.")]
    UnknownOrder,
    #[error("The values are redacted, and a sum would give them away.")]
    Redacted,
}

/// Follows one field from call to call.
struct Ledger<'a> {
    timeline: &'a Timeline<'a>,
    field: Option<&'a str>,
    held: Amount,
    /// What it would hold if the same changes had been made one at a time.
    expected: Amount,
    /// What it may hold in place of `held`, if overlapping writes landed in another order.
    unsettled: Vec<Amount>,
    writes: usize,
}

/// `None` for a hit that is not about a lost change.
pub(super) fn intent<'a>(hit: &'a Hit<'a>) -> Option<Result<Intent<'a>, NoFigure>> {
    let timeline = hit.timeline;
    if let Some(write) = hit.outdated_write {
        let basis = write.basis?.access;
        let start = timeline.write_missed_by(basis).map_or(basis, |missed| missed.older.access);
        let field = hit.field.as_deref();
        let number = |access: &Access| number_in(&timeline.value(access, field)?);
        let change = number(write).zip(number(basis)).and_then(|(written, seen)| written.checked_sub(seen));
        return Some(follow(timeline, field, start, write.index).map(|intent| Intent { change, ..intent }));
    }
    // Of adjustments that overlapped, only the read after them shows the loss.
    let first =
        timeline.mutation_of(hit.culprits().next()?.index).filter(|it| matches!(it.effect, Effect::Delta(_)))?;
    let field = first.access.field();
    let (start, _) = timeline.value_before(first, field)?;
    Some(follow(timeline, field, start.access, hit.steps.last()?.access.index))
}

/// Each field but `first` that the write at fault set back, with what it should hold.
pub(super) fn other_fields<'a>(hit: &'a Hit<'a>, first: Option<&str>) -> Vec<(&'a str, Result<Intent<'a>, NoFigure>)> {
    let Some((write, basis)) = hit.outdated_write.and_then(|write| Some((write, write.basis?.access))) else {
        return Vec::new();
    };
    let timeline = hit.timeline;
    let rivals = || timeline.after(basis).iter().filter(|it| it.index != write.index && it.took_effect());
    let lost_a_change = |field: &&str| {
        let value = |access: &Access| timeline.value(access, Some(*field));
        let mut earlier = rivals().take(MAX_EVENTS).filter(|it| it.index < write.index && it.fields.include(field));
        earlier.any(|rival| {
            matches!(rival.effect, Effect::Delta(_)) || value(rival).is_some_and(|set| Some(set) != value(basis))
        })
    };
    let names = write.fields.names().into_iter().flatten().map(|name| &**name);
    let lost = names.filter(|field| Some(*field) != first).take(MAX_FIELDS).filter(lost_a_change);
    lost.map(|field| (field, follow(timeline, Some(field), basis, write.index))).collect()
}

/// `at_fault` is the place of the write that lost a change, or of the read that shows one to be gone.
fn follow<'a>(
    timeline: &'a Timeline<'a>,
    field: Option<&'a str>,
    start: &'a Access<'a>,
    at_fault: usize,
) -> Result<Intent<'a>, NoFigure> {
    let since = before_earlier_losses(timeline, start)?;
    let held = Amount::of(timeline.value(since, field))?;
    let mut ledger = Ledger { timeline, field, expected: held.clone(), held, unsettled: Vec::new(), writes: 0 };
    for event in timeline.after(since).iter().filter(|event| field.is_none_or(|field| event.fields.include(field))) {
        if event.took_effect() {
            ledger.write(event, event.index == at_fault)?;
        } else if event.is_read()
            && event.is_ok()
            && timeline.is_quiet(event, event)
            && timeline.write_missed_by(event).is_none()
            && let Ok(shown) = Amount::of(timeline.value(event, field))
        {
            ledger.read(shown, event.index == at_fault)?;
        }
    }
    let Ledger { held, expected, unsettled, writes, .. } = ledger;
    let held = unsettled.is_empty().then_some(held);
    Ok(Intent { since, field, change: None, held, expected, has_more_writes: writes > 2 })
}

/// An earlier loss is missing from the record too, so it is followed from the read behind the first stale write.
fn before_earlier_losses<'a>(
    timeline: &'a Timeline<'a>,
    mut start: &'a Access<'a>,
) -> Result<&'a Access<'a>, NoFigure> {
    let check_length =
        |start: &Access| (timeline.after(start).len() <= MAX_EVENTS).then_some(()).ok_or(NoFigure::TooMany);
    check_length(start)?;
    for earlier in timeline.mutations().rev() {
        let Some(basis) = earlier.basis.filter(|_| earlier.is_replace() && !earlier.rule.is_blind()) else { continue };
        let is_stale = || !earlier.guarded && !timeline.is_quiet(basis.access, earlier);
        if basis.access.index < start.index && (earlier.index > start.index || is_stale()) {
            start = basis.access;
            check_length(start)?;
        }
    }
    if timeline.has_unknown_within(start, start) {
        return Err(NoFigure::UnknownOutcome);
    }
    timeline.is_quiet(start, start).then_some(start).ok_or(NoFigure::UnknownOrder)
}

impl Ledger<'_> {
    fn write(&mut self, write: &TimelineEvent, is_at_fault: bool) -> Result<(), NoFigure> {
        if !write.is_ok() {
            return Err(NoFigure::UnknownOutcome);
        }
        let (timeline, is_short) = (self.timeline, self.held != self.expected);
        let is_alone = write.is_outside_change() || timeline.is_quiet(write, write);
        self.writes += 1;
        if !is_alone {
            self.unsettled.push(self.held.clone());
        } else if write.is_replace() {
            self.unsettled.clear();
        }
        let written = timeline.value(write, self.field);
        match (&write.effect, write.basis.filter(|_| !write.rule.is_blind())) {
            (Effect::Delta(Some(delta)), _) => {
                let (none, delta) = (Amount::Number(Decimal::ZERO), Amount::Number(*delta));
                (self.held, self.expected) = (self.held.changed(&none, &delta)?, self.expected.changed(&none, &delta)?);
            }
            (Effect::Replace { .. }, Some(basis)) => {
                let seen = timeline.value(basis.access, self.field);
                let is_derived = seen.as_ref().zip(written.as_ref()).is_some_and(|(seen, new)| is_derived(seen, new));
                let (seen, written) = (Amount::of(seen)?, Amount::of(written)?);
                if is_short && !is_at_fault && seen == self.held && written == self.expected {
                    return Err(NoFigure::MayBeRepaired);
                }
                // It may be a count made afresh.
                if is_short && !is_at_fault && !is_derived {
                    return Err(NoFigure::OwnValue);
                }
                (self.expected, self.held) = (self.expected.changed(&seen, &written)?, written);
            }
            (Effect::Replace { .. }, None) if !is_alone => return Err(NoFigure::UnknownOrder),
            (Effect::Replace { .. }, None) if !is_short => {
                self.held = Amount::of(written)?;
                self.expected = self.held.clone();
            }
            (Effect::Replace { .. } | Effect::Delete, _) => return Err(NoFigure::OwnValue),
            _ => return Err(NoFigure::NotCombinable),
        }
        Ok(())
    }

    fn read(&mut self, shown: Amount, shows_the_loss: bool) -> Result<(), NoFigure> {
        // Another order of the same writes changes what is missing, and not what there should be.
        let unsettled = std::mem::take(&mut self.unsettled);
        if !(shown == self.held || shows_the_loss || unsettled.contains(&shown)) {
            if !unsettled.is_empty() {
                return Err(NoFigure::UnknownOrder);
            }
            if self.held != self.expected {
                return Err(NoFigure::UnseenWrite);
            }
            self.expected = shown.clone();
        }
        self.held = shown;
        Ok(())
    }
}

impl Amount {
    fn of(value: Option<Value>) -> Result<Self, NoFigure> {
        let Some(Value::Array(members)) = value else {
            return value.as_ref().and_then(number_in).map(Self::Number).ok_or(NoFigure::NotCombinable);
        };
        if members.len() > MAX_MEMBERS {
            return Err(NoFigure::TooMany);
        }
        // Two edits of one member that has fields would come out as two members.
        let is_plain = |(place, member): (usize, &Value)| {
            !member.is_object() && !member.is_array() && !members[..place].contains(member)
        };
        if members.iter().enumerate().all(is_plain) { Ok(Self::Members(members)) } else { Err(NoFigure::NotCombinable) }
    }

    /// After the change that leads from `from` to `to`.
    fn changed(&self, from: &Self, to: &Self) -> Result<Self, NoFigure> {
        match (self, from, to) {
            (Self::Number(own), Self::Number(from), Self::Number(to)) => {
                let sum = to.checked_sub(*from).and_then(|change| own.checked_add(change));
                sum.map(|sum| Self::Number(sum.normalize())).ok_or(NoFigure::NotCombinable)
            }
            (Self::Members(own), Self::Members(from), Self::Members(to)) => {
                let kept = without(own, &without(from, to));
                let added = without(&without(to, from), &kept);
                Ok(Self::Members([kept, added].concat()))
            }
            _ => Err(NoFigure::NotCombinable),
        }
    }
}

impl PartialEq for Amount {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Number(own), Self::Number(other)) => own == other,
            (Self::Members(own), Self::Members(other)) => {
                own.len() == other.len() && own.iter().all(|member| other.contains(member))
            }
            _ => false,
        }
    }
}

pub(super) fn without(members: &[Value], others: &[Value]) -> Vec<Value> {
    members.iter().filter(|member| !others.contains(member)).cloned().collect()
}
