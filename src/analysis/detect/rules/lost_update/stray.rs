//! Calls that name a record and are not known to touch it. With no manifest, one of them may have changed it all the same.

use rust_decimal::Decimal;

use crate::analysis::detect::timeline::Timeline;
use crate::analysis::meaning::{Access, CanonicalValue, Certainty, leaves};
use crate::analysis::trace::text::has_name;

/// How many of a history's calls before a write are searched, and how many after it.
const CALLS_BEFORE: usize = 256;
const CALLS_AFTER: usize = 32;

/// The numbers that third parties gave such calls, between `lost` and `write`. Each may have been added, or written.
pub(super) fn stray_numbers(timeline: &Timeline, write: &Access, lost: &Access) -> Vec<Decimal> {
    let context = timeline.context;
    let Some(key) = timeline.resource.keys.last().filter(|_| write.rule.certainty != Certainty::Declared) else {
        return Vec::new();
    };
    let is_known = |access: &Access| access.is_observation() || access.resource.name == timeline.resource.name;
    let calls = context.history.calls.iter().enumerate().take(write.index.max(lost.index) + CALLS_AFTER);
    let strays = calls.skip(write.index.saturating_sub(CALLS_BEFORE)).filter(|&(index, call)| {
        !context.is_before(call, lost.call)
            && !context.is_before(write.call, call)
            && ![write.call.actor, lost.call.actor].contains(&call.actor)
            && has_name(call.args.json(), key)
            && !context.accesses_of(index).iter().any(is_known)
    });
    let arguments = strays.flat_map(|(_, call)| leaves(call.args.value()).map(CanonicalValue::from));
    arguments.filter(|argument| argument.to_string() != *key).filter_map(|argument| argument.number()).collect()
}
