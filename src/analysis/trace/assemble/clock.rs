//! Places calls and turns in time.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::actors::UnplacedActor;
use super::{Draft, Turn, sort_in_place};
use crate::analysis::trace::{Actor, ActorId, Interval, Moment, Name, Time};

/// Some instrumentations round a start down to the millisecond, which can move it into the turn before.
const ROUNDING_NANOS: i64 = 1_000_000;

/// How long a call that never ended is taken to have run, at most. Its process may have died, or its log been cut.
const MAX_OPEN_NANOS: i64 = 5 * 60 * 1_000_000_000;

/// Gives every call an interval, and sorts them by it.
///
/// A logged call with no time follows the line before it. In a session with no times at all, that is all there is.
pub(super) fn place(drafts: &mut [Draft]) {
    let mut next_start = first_starts(drafts);
    for Draft { call, .. } in drafts.iter_mut() {
        let session = next_start.get_mut(&call.session);
        call.untimed = session.as_ref().is_some_and(|session| session.untimed);
        let start =
            call.start.map(|start| start.0).or(session.as_ref().map(|session| session.nanos)).unwrap_or_default();
        let end = call.end.map_or(start, |end| end.0.max(start));
        call.during = Interval { start, end: if call.never_ended && call.start.is_some() { i64::MAX } else { end } };
        if let Some(session) = session {
            session.nanos = end.saturating_add(1);
        }
    }
    sort(drafts);
}

/// Where a session's next call with no time goes.
struct NextStart {
    nanos: i64,
    /// None of the session's calls has a time.
    untimed: bool,
}

/// For each session that has calls with no time. Those with no times at all are laid out one after another.
fn first_starts(drafts: &[Draft]) -> BTreeMap<Name, NextStart> {
    let mut without_time = BTreeMap::<&Name, (i64, Option<Time>)>::new();
    for Draft { call, .. } in drafts.iter().filter(|draft| draft.call.start.is_none()) {
        without_time.entry(&call.session).or_default().0 += 1;
    }
    for Draft { call, .. } in drafts {
        if let Some((_, first_time)) = without_time.get_mut(&call.session) {
            *first_time = first_time.or(call.start);
        }
    }
    let mut laid_out = 0;
    let place = |(session, (calls, first_time)): (&Name, (i64, Option<Time>))| {
        let nanos = first_time.map_or(laid_out, |first| first.0 - calls);
        laid_out += calls;
        (session.clone(), NextStart { nanos, untimed: first_time.is_none() })
    };
    without_time.into_iter().map(place).collect()
}

/// Within a session, ties go by the order of issue. Between sessions they go by name, never by the input's order.
fn sort(drafts: &mut [Draft]) {
    sort_in_place(
        drafts,
        |draft| draft.call.during.start,
        |Draft { call: a, span: a_span, .. }, Draft { call: b, span: b_span, .. }| {
            let key = (&a.session, &a.trace_id, &a.agent, a.position, a_span);
            key.cmp(&(&b.session, &b.trace_id, &b.agent, b.position, b_span))
        },
    );
}

/// An actor's latest turn.
#[derive(Clone, Default)]
struct Progress {
    turn: Moment,
    is_guessed: bool,
    turns_taken: u32,
    /// When the last of its calls ended.
    end: i64,
    /// When the first of them ended. A call that starts later may have been decided on its result.
    first_end: Option<i64>,
    /// Its calls that never ended.
    open: Vec<usize>,
}

/// Numbers the turns in time order, and says when each actor began.
pub(super) fn order_turns(drafts: &mut [Draft], unplaced_actors: Vec<UnplacedActor>) -> Vec<Actor> {
    let mut known = HashMap::<(ActorId, Turn), (Moment, u32)>::default();
    let mut progress: Vec<Option<Progress>> = vec![None; unplaced_actors.len()];
    let mut first_turn = vec![Moment::default(); unplaced_actors.len()];
    let mut turns = 0;
    for index in 0..drafts.len() {
        let (actor, turn, start) =
            (drafts[index].call.actor, drafts[index].turn.clone(), drafts[index].call.during.start);
        let latest = &mut progress[actor.0 as usize];
        let joined = match (&turn, &latest) {
            (Turn::Unknown, Some(latest))
                if latest.is_guessed
                    && latest.first_end.is_some_and(|end| start.saturating_add(ROUNDING_NANOS) < end) =>
            {
                Some((latest.turn, latest.turns_taken))
            }
            (Turn::Unknown | Turn::Alone, _) => None,
            _ => known.get(&(actor, turn.clone())).copied(),
        };
        let (decided, turns_taken) = joined.unwrap_or_else(|| {
            let before = latest.take();
            let rounded = before
                .as_ref()
                .map(|before| before.end)
                .filter(|end| (0..ROUNDING_NANOS).contains(&end.saturating_sub(start)));
            let nanos = rounded.filter(|_| turn != Turn::Alone).unwrap_or(start);
            // An actor that takes another turn has stopped waiting for the calls of its last.
            for &open in before.iter().flat_map(|before| &before.open) {
                drafts[open].call.during.end = nanos;
            }
            let decided = Moment { nanos, turn: turns };
            let turns_taken = before.map_or(0, |before| before.turns_taken + 1);
            if turns_taken == 0 {
                first_turn[actor.0 as usize] = decided;
            }
            turns += 1;
            *latest =
                Some(Progress { turn: decided, is_guessed: turn == Turn::Unknown, turns_taken, ..Progress::default() });
            if matches!(turn, Turn::Named(_) | Turn::Requested(_)) {
                known.insert((actor, turn.clone()), (decided, turns_taken));
            }
            (decided, turns_taken)
        });

        let call = &mut drafts[index].call;
        (call.decided, call.turns_taken) = (decided, turns_taken);
        call.during.start = start.max(decided.nanos);
        call.during.end = call.during.end.max(call.during.start);
        if turn == Turn::Unknown {
            call.position = index as u32;
        }
        match latest {
            Some(latest) if call.during.end == i64::MAX => latest.open.push(index),
            Some(latest) => {
                latest.end = latest.end.max(call.during.end);
                latest.first_end = latest.first_end.into_iter().chain([call.during.end]).min();
            }
            None => {}
        }
    }
    for Draft { call, .. } in drafts.iter_mut().filter(|draft| draft.call.never_ended) {
        call.during.end = call.during.end.min(call.during.start.saturating_add(MAX_OPEN_NANOS));
    }
    if !drafts.is_sorted_by_key(|draft| draft.call.during.start) {
        drafts.sort_by_cached_key(|draft| draft.call.during.start);
    }

    let wanted: foldhash::HashSet<usize> = unplaced_actors.iter().filter_map(|actor| actor.started_by).collect();
    let delegations: HashMap<usize, Moment> = drafts
        .iter()
        .filter(|draft| wanted.contains(&draft.span))
        .map(|draft| (draft.span, draft.call.decided))
        .collect();
    let actor = |(UnplacedActor { parent, delegated, started_by }, first_turn)| {
        let since = started_by.and_then(|span| delegations.get(&span).copied()).unwrap_or(first_turn);
        Actor { parent, delegated, since }
    };
    unplaced_actors.into_iter().zip(first_turn).map(actor).collect()
}
