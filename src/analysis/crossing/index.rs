//! Which calls hold which value, and which of a call's values say best what it is about.
//!
//! A value identifies something if one actor comes back to it, or if it looks like an id. An amount does neither. Of
//! a call's identifying values the rare ones are its *subjects*: an order's number, and not its tenant. So is a common
//! one under a key whose other values are subjects: the one product that everybody wants.

use std::hash::{BuildHasher, Hash};
use std::iter::successors;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::values::each_candidate;
use super::{CallRole, Change};
use crate::analysis::trace::text::has_name;
use crate::analysis::trace::{History, ToolCall};

const BATCH_CALLS: usize = 2048;
/// How many of an actor's last results are searched for a value that it uses.
const RESULTS_SEARCHED: usize = 4;
const MAX_SEARCHED_BYTES: usize = 64 << 10;
/// A shorter value is in any result by chance.
const SHORTEST_DRAWN: usize = 3;
/// A value is a subject if few calls hold it, or at most this many times as many as hold the call's rarest.
const FEW_HOLDERS: u32 = 12;
const SUBJECT_RATIO: u32 = 3;
/// From this many calls on, a value that most of them hold counts only for calls that have no rarer one.
const LARGE_HISTORY: usize = 64;

/// One call's hold on one value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holder {
    /// A hash of the value and of where it is valid.
    pub(super) value: u64,
    pub(super) call: u32,
    /// The value's place among the call's own, if it is in the arguments.
    pub(super) place: Option<u8>,
    pub(super) hold: Hold,
    pub(super) is_subject: bool,
    pub(super) looks_like_id: bool,
    label: u32,
    /// How many calls hold the value; 0 if it identifies nothing.
    rarity: u32,
}

/// How a call comes to hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    Argument,
    /// Its result has the value, and a later call of its actor uses that.
    Result,
    /// It names nothing, so it is about its service.
    Service,
    /// It may change something, straight after its actor looked at the value.
    Inherited,
}

impl Holder {
    fn new(value: u64, call: usize, hold: Hold) -> Self {
        let call = call as u32;
        Self { value, call, place: None, hold, is_subject: false, looks_like_id: false, label: 0, rarity: 0 }
    }
}

/// The holds on identifying values, by value and then by call.
pub(super) fn build(history: &History, roles: &[CallRole]) -> Vec<Holder> {
    let previous = previous_calls(history, roles);
    let batches = (0..history.calls.len()).into_par_iter().with_min_len(BATCH_CALLS).fold(Vec::new, |mut all, call| {
        add_holds(history, roles, &previous, call, &mut all);
        all
    });
    let mut holders = batches.collect::<Vec<_>>().concat();
    sort(&mut holders);
    weigh(history, &mut holders);
    holders.retain(|holder| holder.rarity > 0);

    let has_subject = mark_subjects(history, &mut holders);
    for call in (0..history.calls.len()).filter(|&call| !has_subject[call] && roles[call].change != Change::Unconcerned)
    {
        let service = hash(&history.calls[call], roles[call], (&history.calls[call].origin.service, ()));
        holders.push(Holder { is_subject: true, ..Holder::new(service, call, Hold::Service) });
    }
    inherit(roles, &previous, &mut holders);
    sort(&mut holders);
    holders
}

fn sort(holders: &mut Vec<Holder>) {
    holders.par_sort_unstable_by_key(|holder| (holder.value, holder.call, holder.hold, holder.place));
    holders.dedup_by_key(|holder| (holder.value, holder.call));
}

/// For each call, its actor's last one before it.
fn previous_calls(history: &History, roles: &[CallRole]) -> Vec<Option<u32>> {
    let mut latest = vec![None; history.actors.len()];
    let previous = |(index, call): (usize, &ToolCall)| match roles[index].change {
        Change::Unconcerned => None,
        _ => latest[call.actor.0 as usize].replace(index as u32),
    };
    history.calls.iter().enumerate().map(previous).collect()
}

fn hash(call: &ToolCall, role: CallRole, value: impl Hash) -> u64 {
    let host = call.origin.host.as_ref().filter(|_| role.is_local);
    FixedState::default().hash_one((value, host, &call.origin.environment))
}

fn add_holds(history: &History, roles: &[CallRole], previous: &[Option<u32>], index: usize, all: &mut Vec<Holder>) {
    let (call, role) = (&history.calls[index], roles[index]);
    if role.change == Change::Unconcerned {
        return;
    }
    each_candidate(call, |place, candidate| {
        let (value, label) = (hash(call, role, candidate.text), FixedState::default().hash_one(candidate.label) as u32);
        let looks_like_id = candidate.looks_like_id;
        all.push(Holder { place: Some(place), label, looks_like_id, ..Holder::new(value, index, Hold::Argument) });
        if candidate.text.len() < SHORTEST_DRAWN {
            return;
        }
        let shows_it = |&earlier: &u32| {
            let result = history.calls[earlier as usize].result.json();
            has_name(&result[..result.floor_char_boundary(MAX_SEARCHED_BYTES)], candidate.text)
        };
        let earlier = successors(previous[index], |&earlier| previous[earlier as usize]).take(RESULTS_SEARCHED);
        all.extend(earlier.into_iter().find(shows_it).map(|source| Holder::new(value, source as usize, Hold::Result)));
    });
}

/// Gives each identifying value its rarity.
fn weigh(history: &History, holders: &mut [Holder]) {
    let (mut key_labels, mut last_value_of_actor) = (HashSet::default(), vec![None; history.actors.len()]);
    for own in holders.chunk_by_mut(|a, b| a.value == b.value).filter(|own| own.len() > 1) {
        let is_revisited = own.iter().any(|holder| {
            let actor = history.calls[holder.call as usize].actor;
            last_value_of_actor[actor.0 as usize].replace(holder.value) == Some(holder.value)
        });
        if is_revisited {
            key_labels.extend(own.iter().map(|holder| holder.label));
        }
        if is_revisited || own.iter().any(|holder| holder.looks_like_id) {
            let rarity = own.len() as u32;
            own.iter_mut().for_each(|holder| holder.rarity = rarity);
        }
    }
    // An id that one call holds is that call's subject if it stands where keys do, and not if it is a request's own.
    for own in holders.chunk_by_mut(|a, b| a.value == b.value) {
        if let [only] = own {
            only.rarity = u32::from(only.looks_like_id && key_labels.contains(&only.label));
        }
    }
}

/// Returns whether each call has a subject.
fn mark_subjects(history: &History, holders: &mut Vec<Holder>) -> Vec<bool> {
    let mut rarest = vec![u32::MAX; history.calls.len()];
    for holder in holders.iter() {
        let rarest = &mut rarest[holder.call as usize];
        *rarest = holder.rarity.min(*rarest);
    }
    let is_in_most_calls = |holder: &Holder| rarest.len() >= LARGE_HISTORY && holder.rarity as usize > rarest.len() / 2;
    for holder in holders.iter_mut() {
        let ratio = if is_in_most_calls(holder) { 1 } else { SUBJECT_RATIO };
        holder.is_subject = holder.rarity <= rarest[holder.call as usize].saturating_mul(ratio).max(FEW_HOLDERS);
    }
    let mut subjects_lead = HashMap::<u32, i64>::default();
    for own in holders.chunk_by(|a, b| a.value == b.value) {
        let Some(named) = own.iter().find(|holder| holder.hold == Hold::Argument) else { continue };
        *subjects_lead.entry(named.label).or_default() += if named.is_subject { 1 } else { -1 };
    }
    for holder in holders.iter_mut().filter(|holder| !holder.is_subject && holder.looks_like_id) {
        holder.is_subject = subjects_lead.get(&holder.label).is_some_and(|lead| *lead > 0);
    }
    holders.retain(|holder| holder.is_subject || !is_in_most_calls(holder));
    rarest.into_iter().map(|rarity| rarity < u32::MAX).collect()
}

/// An agent acts on what it has just looked at, even where its act does not name that.
fn inherit(roles: &[CallRole], previous: &[Option<u32>], holders: &mut Vec<Holder>) {
    let mut heirs = vec![None; roles.len()];
    for (call, look) in previous.iter().enumerate().filter_map(|(call, look)| Some((call, (*look)? as usize))) {
        if roles[call].change.is_possible() && roles[look].change != Change::Yes {
            heirs[look] = Some(call as u32);
        }
    }
    let mut inherited = Vec::new();
    for own in holders.chunk_by(|a, b| a.value == b.value) {
        let holds_it = |heir: &u32| own.binary_search_by_key(heir, |holder| holder.call).is_ok();
        let heirs = own.iter().filter(|holder| holder.is_subject).filter_map(|holder| heirs[holder.call as usize]);
        let heirs = heirs.filter(|heir| !holds_it(heir));
        inherited.extend(heirs.map(|heir| Holder::new(own[0].value, heir as usize, Hold::Inherited)));
    }
    holders.append(&mut inherited);
}
