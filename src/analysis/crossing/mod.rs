//! Tool calls to crossings: the few calls that could have raced, found with no knowledge of any tool.
//!
//! Calls are indexed by the values that they hold, and each value's calls are walked once. No two are ever compared
//! unless they share a value.

mod index;
mod meetings;
#[cfg(test)]
mod tests;
mod values;

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;
use rayon::prelude::*;

use self::index::Holder;
pub(crate) use self::values::{Identifier, each_candidate, identifiers};
use crate::analysis::trace::History;

const MIN_BATCH: usize = 4096;

/// Calls that share a value, of which one may have changed something while another was at work on it.
#[derive(Debug)]
pub(crate) struct Crossing {
    /// The calls that meet, by their place in the history, in order.
    pub(crate) core: Vec<usize>,
    /// Those, with the calls before, between and after that show the state.
    pub(crate) calls: Vec<usize>,
    /// A call that names the value.
    named_by: Holder,
    /// How many of the calls that meet do not name the value themselves.
    unnamed: usize,
    /// How many calls hold the value.
    holders: usize,
}

/// The little that crossings are told of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallRole {
    pub(crate) change: Change,
    /// It may have taken effect although it reported no success.
    pub(crate) is_in_doubt: bool,
    /// It is a command that agents run again as a matter of course, such as their tests.
    pub(crate) is_routine: bool,
    /// What it touches is on its own host.
    pub(crate) is_local: bool,
    /// Reads do not show what its tool seems to write. Either it does something else, or they are out of date.
    pub(crate) is_contradicted: bool,
}

/// Whether a call is of a sort that changes something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// It touches nothing, or its inner calls stand for it.
    Unconcerned,
    No,
    Maybe,
    Yes,
}

impl Change {
    pub(crate) fn is_possible(self) -> bool {
        matches!(self, Self::Maybe | Self::Yes)
    }
}

/// In the order in which they began. `duplicate_window` is how far apart two like effects may be.
pub(crate) fn find(history: &History, roles: &[CallRole], duplicate_window: Duration) -> Vec<Crossing> {
    let holders = index::build(history, roles);
    let walk = meetings::Walk { history, roles, duplicate_window };
    let by_value: Vec<&[Holder]> =
        holders.chunk_by(|a, b| a.value == b.value).filter(|holders| holders.len() > 1).collect();
    let found = by_value.par_iter().with_min_len(MIN_BATCH).flat_map_iter(|holders| walk.crossings(holders)).collect();
    without_repeats(found)
}

/// The same calls often meet on several values. The rarest id that they all have names their crossing.
fn without_repeats(mut crossings: Vec<Crossing>) -> Vec<Crossing> {
    crossings.sort_by_cached_key(|it| {
        let vagueness = (it.unnamed, !it.named_by.looks_like_id, it.holders);
        (Reverse(it.core.len()), vagueness, it.core.clone(), it.named_by.place)
    });
    let (mut kept, mut places_by_call) = (Vec::<Crossing>::new(), HashMap::<usize, Vec<usize>>::default());
    for crossing in crossings {
        let holds_it = |&place: &usize| crossing.core.iter().all(|call| kept[place].core.contains(call));
        let candidates = crossing.core.iter().map(|call| places_by_call.get(call).map_or(&[][..], Vec::as_slice));
        if candidates.min_by_key(|places| places.len()).is_some_and(|places| places.iter().any(holds_it)) {
            continue;
        }
        for &call in &crossing.core {
            places_by_call.entry(call).or_default().push(kept.len());
        }
        kept.push(crossing);
    }
    kept.sort_by(|a, b| a.core.cmp(&b.core));
    kept
}

impl Crossing {
    /// The value on which its calls meet; `None` if they name nothing, and meet on their service.
    pub(crate) fn identifier(&self, history: &History) -> Option<Identifier> {
        let place = self.named_by.place?;
        identifiers(&history.calls[self.named_by.call as usize]).into_iter().nth(place.into())
    }
}
