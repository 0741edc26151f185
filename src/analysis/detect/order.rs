//! Which of two calls came first, as far as their clocks can say.

use super::Context;
use crate::analysis::trace::{ActorId, ToolCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Before,
    After,
    Overlap,
    /// The gap or the overlap is too small to trust, or was not recorded.
    Unsure,
}

impl Context<'_> {
    pub(super) fn order(&self, a: &ToolCall, b: &ToolCall) -> Order {
        let a_first = b.during.start.saturating_sub(a.during.end);
        let b_first = a.during.start.saturating_sub(b.during.end);
        let gap = a_first.max(b_first);
        let on_two_clocks = a.origin.host.is_some() && b.origin.host.is_some() && a.origin.host != b.origin.host;
        let is_close = on_two_clocks && u128::from(gap.unsigned_abs()) < self.manifest.clock_tolerance.as_nanos();
        let same_instant = a_first == 0 && b_first == 0;
        let by = |a_is_first| if a_is_first { Order::Before } else { Order::After };
        match () {
            () if are_untimed_siblings(a, b) => Order::Unsure,
            () if a.actor == b.actor && same_instant => by((a.turn(), a.position) < (b.turn(), b.position)),
            () if a.actor == b.actor && is_close && a.turn() != b.turn() => by(a.turn() < b.turn()),
            () if is_close || same_instant => Order::Unsure,
            () if gap < 0 => Order::Overlap,
            () => by(a_first >= 0),
        }
    }

    pub(super) fn is_before(&self, a: &ToolCall, b: &ToolCall) -> bool {
        self.order(a, b) == Order::Before
    }

    /// Whether one of the two works for the other, however indirectly, and so may have reported back.
    pub(super) fn is_delegation(&self, a: ActorId, b: ActorId) -> bool {
        let works_for = |worker, boss| {
            let mut chain = self.history.lineage(worker).take_while(|(_, actor)| actor.delegated);
            chain.any(|(_, actor)| actor.parent == Some(boss))
        };
        works_for(a, b) || works_for(b, a)
    }
}

/// Calls of one turn with no times. Only an error or a later read can say how they ran.
pub(super) fn are_untimed_siblings(a: &ToolCall, b: &ToolCall) -> bool {
    a.turn() == b.turn() && a.start.is_none() && b.start.is_none()
}

/// How long two overlapping calls ran together, in nanoseconds; `None` if neither ended.
pub(super) fn overlap_nanos(a: &ToolCall, b: &ToolCall) -> Option<i64> {
    let end = a.during.end.min(b.during.end);
    (!(a.never_ended && b.never_ended)).then(|| end - a.during.start.max(b.during.start))
}
