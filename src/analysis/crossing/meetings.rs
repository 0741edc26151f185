//! Walks the calls that hold one value, finds where they meet, and cuts those places into crossings.

use std::time::Duration;

use super::index::{Hold, Holder};
use super::{CallRole, Change, Crossing};
use crate::analysis::trace::{History, ToolCall};

/// A longer pile-up is cut into several crossings.
const MAX_CORE: usize = 12;
const MAX_CALLS: usize = 20;
const CALLS_BEFORE: usize = 1;
const CALLS_AFTER: usize = 2;
/// How many earlier calls are compared with each. In a pile-up, these link all the rest.
const NEIGHBOURS: usize = 8;
/// Calls that name nothing meet only within this time.
const CLOSE_ON_A_SERVICE: Duration = Duration::from_mins(2);
/// The same goes for one call made twice, if it may be a mere read.
const CLOSE_IF_UNKNOWN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) struct Walk<'a> {
    pub(super) history: &'a History,
    pub(super) roles: &'a [CallRole],
    pub(super) duplicate_window: Duration,
}

/// One value's calls, in order of their start. Below, a call is known by its place among them.
struct Calls<'a> {
    walk: Walk<'a>,
    holders: &'a [Holder],
    /// For each, its actor's last one before it.
    previous: Vec<Option<usize>>,
    is_service: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn crossings(self, holders: &'a [Holder]) -> Vec<Crossing> {
        let may_change = |holder: &Holder| self.roles[holder.call as usize].change.is_possible();
        if !holders.iter().any(|holder| holder.is_subject) || !holders.iter().any(may_change) {
            return Vec::new();
        }
        let is_service = holders.iter().any(|holder| holder.hold == Hold::Service);
        let calls = Calls { walk: self, holders, previous: self.previous(holders), is_service };
        calls.cores().iter().map(|core| calls.crossing(core)).collect()
    }

    fn previous(self, holders: &[Holder]) -> Vec<Option<usize>> {
        let actor = |place: usize| self.history.calls[holders[place].call as usize].actor;
        let mut by_actor: Vec<usize> = (0..holders.len()).collect();
        by_actor.sort_by_key(|&place| actor(place));
        let mut previous = vec![None; holders.len()];
        for pair in by_actor.windows(2).filter(|pair| actor(pair[0]) == actor(pair[1])) {
            previous[pair[1]] = Some(pair[0]);
        }
        previous
    }
}

impl Calls<'_> {
    fn call(&self, place: usize) -> &ToolCall {
        &self.walk.history.calls[self.holders[place].call as usize]
    }

    fn role(&self, place: usize) -> CallRole {
        self.walk.roles[self.holders[place].call as usize]
    }

    /// The calls that meet, with meetings that run into each other joined.
    fn cores(&self) -> Vec<Vec<usize>> {
        let mut cores = Vec::<Vec<usize>>::new();
        let (mut last_change, mut longest) = (None, 0);
        for place in 0..self.holders.len() {
            let interleaved = self.previous[place].zip(last_change).filter(|(own, other)| own < other);
            let interleaved = interleaved.map(|(own, other)| [own, other, place]);
            let mut near = (place.saturating_sub(NEIGHBOURS)..place).rev().chain((longest < place).then_some(longest));
            let pair = near.find(|&other| self.meet(other, place)).map(|other| [other, other, place]);
            let repeated = self.previous[place].filter(|&own| self.repeats(own, place)).map(|own| [own, own, place]);
            for meeting in [interleaved, pair, repeated].into_iter().flatten().filter(|meeting| self.counts(meeting)) {
                add(&mut cores, meeting);
            }
            if self.role(place).change.is_possible() {
                last_change = Some(place);
            }
            if self.call(place).during.end > self.call(longest).during.end {
                longest = place;
            }
        }
        cores
    }

    fn counts(&self, meeting @ &[first, _, last]: &[usize; 3]) -> bool {
        meeting.iter().any(|&place| self.holders[place].is_subject)
            && (!self.is_service || self.is_within(first, last, CLOSE_ON_A_SERVICE))
    }

    fn is_within(&self, first: usize, second: usize, limit: Duration) -> bool {
        let gap = self.call(second).during.start.saturating_sub(self.call(first).during.end);
        u128::try_from(gap).ok().is_none_or(|gap| gap <= limit.as_nanos())
    }

    /// Whether two calls overlap, are of one turn, are the same call by two actors, or a write and the read that may lack it.
    fn meet(&self, first: usize, second: usize) -> bool {
        let (a, b) = (self.call(first), self.call(second));
        if !self.role(first).change.is_possible() && !self.role(second).change.is_possible() {
            return false;
        }
        let may_lack_it =
            self.role(first).is_contradicted && self.role(second).change == Change::No && second == first + 1;
        if a.turn() == b.turn() || b.during.start < a.during.end || may_lack_it {
            return [first, second].iter().all(|&place| self.holders[place].hold != Hold::Inherited);
        }
        let window = if self.role(first).change == Change::Yes { self.walk.duplicate_window } else { CLOSE_IF_UNKNOWN };
        let can_be_compared = !a.untimed && !b.untimed;
        a.actor != b.actor && can_be_compared && self.is_within(first, second, window) && self.is_same(first, second)
    }

    /// Whether an actor tried again after an error, or changed the thing again with no look between.
    fn repeats(&self, first: usize, second: usize) -> bool {
        let (role, next_role) = (self.role(first), self.role(second));
        let is_named = [first, second].iter().all(|&place| self.holders[place].hold != Hold::Inherited);
        if !is_named || !role.change.is_possible() || !next_role.change.is_possible() {
            return false;
        }
        let is_retry = role.is_in_doubt && self.call(first).tool == self.call(second).tool;
        let changes_again = role.change == Change::Yes && next_role.change == Change::Yes && !self.is_service;
        is_retry || changes_again || self.is_same(first, second)
    }

    fn is_same(&self, first: usize, second: usize) -> bool {
        let (a, b) = (self.call(first), self.call(second));
        a.tool == b.tool && a.args.json() == b.args.json() && !self.role(first).is_routine
    }

    fn crossing(&self, core: &[usize]) -> Crossing {
        let (first, last) = (core[0], core[core.len() - 1]);
        let is_named = |place: &usize| self.holders[*place].hold != Hold::Inherited;
        let bases = core.iter().filter_map(|&place| self.previous[place]);
        let after = (last + 1..self.holders.len()).take(NEIGHBOURS).filter(is_named).take(CALLS_AFTER);
        let before = (0..first).rev().take(NEIGHBOURS).filter(is_named).take(CALLS_BEFORE);
        let mut shown = core.to_vec();
        for place in after.chain(bases).chain(before).chain((first..last).take(MAX_CALLS)) {
            if shown.len() < MAX_CALLS && !shown.contains(&place) {
                shown.push(place);
            }
        }
        shown.sort_unstable();

        let mut holders = core.iter().chain(&shown).map(|&place| self.holders[place]);
        let named_by = holders.find(|holder| holder.place.is_some()).unwrap_or(self.holders[first]);
        let in_history = |places: &[usize]| places.iter().map(|&place| self.holders[place].call as usize).collect();
        let unnamed = core.iter().filter(|place| !is_named(place)).count();
        Crossing { core: in_history(core), calls: in_history(&shown), named_by, unnamed, holders: self.holders.len() }
    }
}

/// Joins a meeting to the last core if it began before that ended, and there is room.
fn add(cores: &mut Vec<Vec<usize>>, meeting: [usize; 3]) {
    let joins = |core: &Vec<usize>| {
        let added = meeting.iter().filter(|place| !core.contains(place)).count();
        core.last().is_some_and(|last| meeting[0] <= *last) && core.len() + added <= MAX_CORE
    };
    let mut core = cores.pop_if(|core| joins(core)).unwrap_or_default();
    core.extend(meeting);
    core.sort_unstable();
    core.dedup();
    cores.push(core);
}
