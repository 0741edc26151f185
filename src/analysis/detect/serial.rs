//! Replays a finding's mutations as they were sent, in every order that their times allow.

use std::collections::BTreeSet;

use super::SerialCheck;
use super::formatter::Formatter;
use super::hit::Hit;
use super::timeline::TimelineEvent;
use crate::analysis::meaning::{CanonicalValue, Effect};
use rust_decimal::Decimal;

const MAX_CALLS: usize = 8;
/// Beyond this many distinct partial sums almost any value would match one, which would show nothing.
const MAX_SUMS: usize = 1024;

pub(super) fn check(hit: &Hit, intended: Option<Decimal>, formatter: &Formatter) -> Option<SerialCheck> {
    let (timeline, field) = (hit.timeline, hit.field.as_deref());
    let value_of = |event: &TimelineEvent| timeline.value(event, field).as_ref().map(CanonicalValue::from);
    let at_fault: BTreeSet<usize> = hit.calls_at_fault().collect();
    let calls: Vec<&TimelineEvent> =
        at_fault.iter().take(MAX_CALLS + 1).map(|&call| timeline.mutation_of(call)).collect::<Option<_>>()?;
    let mut fields = calls.iter().filter(|call| call.is_replace()).filter_map(|call| call.field());
    let one_field = field.is_some() || fields.next().is_none_or(|first| fields.all(|field| field == first));
    if !(2..=MAX_CALLS).contains(&calls.len()) || !one_field {
        return None;
    }

    // Each state is the set of calls that have run, and the value that they left.
    let mut states = BTreeSet::from([(
        0_u32,
        timeline.value_before(calls[0], field).map(|(_, value)| CanonicalValue::from(&value)),
    )]);
    for _ in &calls {
        let mut next = BTreeSet::new();
        for (done, value) in states {
            let pending = || calls.iter().enumerate().filter(|(place, _)| done & (1 << place) == 0);
            let may_run = |call: &TimelineEvent| {
                pending()
                    .all(|(_, other)| other.index == call.index || !timeline.context.is_before(other.call, call.call))
            };
            for (place, call) in pending().filter(|(_, call)| may_run(call)) {
                next.insert((done | 1 << place, apply(call, value_of(call), value.as_ref())));
                if !call.is_ok() {
                    next.insert((done | 1 << place, value.clone()));
                }
            }
        }
        states = next;
    }

    let results = states.iter().map(|(_, value)| Some(formatter.value(value.as_ref()?))).collect::<Option<Vec<_>>>()?;
    Some(SerialCheck {
        possible_results: results,
        observed: timeline.later_read(&calls).and_then(|read| formatter.value_of(read)),
        intended: intended.map(|intended| intended.to_string()),
    })
}

/// The value after `call`; `None` if it is not known.
fn apply(
    call: &TimelineEvent,
    written: Option<CanonicalValue>,
    value: Option<&CanonicalValue>,
) -> Option<CanonicalValue> {
    match &call.effect {
        Effect::Replace { .. } | Effect::Create { appends: false } | Effect::Delete => written,
        Effect::Delta(delta) => Some(CanonicalValue::Number(value?.number()? + (*delta)?)),
        _ => None,
    }
}

/// What one or more of `deltas` can add up to; `None` if there are too many such sums.
pub(super) fn partial_sums(deltas: &[Decimal]) -> Option<BTreeSet<Decimal>> {
    let mut sums = BTreeSet::new();
    for &delta in deltas {
        let extended: Vec<Decimal> = sums.iter().map(|&sum| sum + delta).chain([delta]).collect();
        sums.extend(extended);
        if sums.len() > MAX_SUMS {
            return None;
        }
    }
    Some(sums)
}
