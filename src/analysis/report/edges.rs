//! The starts and ends of a finding's calls, in the order in which its pictures draw them.

use chrono::{DateTime, Utc};

use super::InvolvedCall;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edge {
    pub(super) time: DateTime<Utc>,
    side: Side,
}

/// At one instant ends come before starts, so that calls which only touch do not seem to overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    End,
    Start,
    EndOfInstant,
}

impl Edge {
    /// The edges of a call that took no time.
    pub(super) fn of_instant(time: DateTime<Utc>) -> [Self; 2] {
        [Side::Start, Side::EndOfInstant].map(|side| Self { time, side })
    }
}

/// Each call's start and end; `None` if a call has no time.
pub(super) fn edges(calls: &[InvolvedCall]) -> Option<Vec<[Edge; 2]>> {
    let of_call = |call: &InvolvedCall| {
        let (start, end) = (call.timestamp?, call.end_timestamp.unwrap_or(DateTime::<Utc>::MAX_UTC));
        let lasting = [Edge { time: start, side: Side::Start }, Edge { time: end, side: Side::End }];
        Some(if start < end { lasting } else { Edge::of_instant(start) })
    };
    calls.iter().map(of_call).collect()
}
