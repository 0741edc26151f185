//! The number that a record would hold if no change to it had been lost.

use rust_decimal::Decimal;

use super::timeline::{Timeline, TimelineEvent};
use crate::analysis::meaning::compare::{is_derived, number_in};
use crate::analysis::meaning::{Access, Effect};

/// On a record with more accesses than this after a loss, no figure is given.
const MAX_EVENTS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Intent {
    /// What the write at fault seems to have meant to add.
    pub(super) change: Decimal,
    /// What the record should hold after the last call on it.
    pub(super) expected: Decimal,
    /// Other writes than the lost one and the one at fault went into that.
    pub(super) has_more_writes: bool,
}

/// Follows one field from call to call.
struct Ledger<'a> {
    timeline: &'a Timeline<'a>,
    field: Option<&'a str>,
    held: Decimal,
    /// What all the lost changes together would have added.
    missing: Decimal,
    /// What the record may hold instead, if overlapping writes landed in another order.
    unsettled: Vec<Decimal>,
    writes: usize,
}

/// `None` unless every write since the first stale one can be seen to be a change from what its author had read.
pub(super) fn intent<'a>(
    timeline: &'a Timeline<'a>,
    write: &TimelineEvent<'a>,
    field: Option<&'a str>,
) -> Option<Intent> {
    let number = |access: &Access| number_in(&timeline.value(access, field)?);
    let start = first_basis(timeline, write)?;
    let events = Some(timeline.after(start)).filter(|events| events.len() <= MAX_EVENTS)?;
    let mut ledger =
        Ledger { timeline, field, held: number(start)?, missing: Decimal::ZERO, unsettled: Vec::new(), writes: 0 };
    for event in events.iter().filter(|event| field.is_none_or(|field| event.fields.include(field))) {
        if event.took_effect() {
            ledger.write(event, event.index == write.index)?;
        } else if event.is_read()
            && event.is_ok()
            && timeline.is_quiet(event, event)
            && timeline.write_missed_by(event).is_none()
        {
            number(event).into_iter().try_for_each(|shown| ledger.read(shown))?;
        }
    }
    let change = number(write)?.checked_sub(number(write.basis?.access)?)?;
    let expected = ledger.held.checked_add(ledger.missing)?.normalize();
    Some(Intent { change, expected, has_more_writes: ledger.writes > 2 })
}

/// The read from which the first stale write was made, as far back as it matters.
fn first_basis<'a>(timeline: &'a Timeline<'a>, write: &TimelineEvent<'a>) -> Option<&'a Access<'a>> {
    let mut start = write.basis?.access;
    if let Some(missed) = timeline.write_missed_by(start) {
        start = missed.older.access;
    }
    // An earlier loss is missing from the record too.
    for earlier in timeline.mutations().rev().take(MAX_EVENTS) {
        let Some(basis) = earlier.unprotected_basis().map(|basis| basis.access) else { continue };
        if basis.index < start.index && (earlier.index > start.index || !timeline.is_quiet(basis, earlier)) {
            start = basis;
        }
    }
    Some(start).filter(|start| timeline.is_quiet(start, start))
}

impl Ledger<'_> {
    fn write(&mut self, write: &TimelineEvent, is_at_fault: bool) -> Option<()> {
        let timeline = self.timeline;
        self.writes += 1;
        if timeline.overlapping(write).next().is_some() {
            self.unsettled.push(self.held);
        }
        let written = timeline.value(write, self.field);
        match (&write.effect, write.basis.filter(|_| !write.rule.is_blind())) {
            _ if !write.is_ok() => return None,
            (Effect::Delta(delta), _) => self.held = self.held.checked_add((*delta)?)?,
            (Effect::Replace { .. }, Some(basis)) => {
                let (seen, written) = (timeline.value(basis.access, self.field)?, written?);
                let (is_derived, seen, written) =
                    (is_derived(&seen, &written), number_in(&seen)?, number_in(&written)?);
                // It may be a count made afresh, or the repair itself.
                let is_repair = seen == self.held && Some(written) == self.held.checked_add(self.missing);
                if !is_at_fault && !self.missing.is_zero() && (!is_derived || is_repair) {
                    return None;
                }
                (self.missing, self.held) = (self.missing.checked_add(self.held.checked_sub(seen)?)?, written);
            }
            (Effect::Replace { .. }, None) if self.missing.is_zero() => self.held = number_in(&written?)?,
            _ => return None,
        }
        Some(())
    }

    fn read(&mut self, shown: Decimal) -> Option<()> {
        // The writes landed in another order, which changes what is missing and not the total. Any other difference came from outside.
        if std::mem::take(&mut self.unsettled).contains(&shown) {
            self.missing = self.missing.checked_add(self.held.checked_sub(shown)?)?;
        }
        self.held = shown;
        Some(())
    }
}
