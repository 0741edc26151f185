//! Reading a period from its start, over as many looks as that takes.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::traces::FetchedTraces;

/// The most that one fetch hands on to the next, counted as the vendor sent it.
pub(super) const MAX_CARRIED_BYTES: usize = 64 << 20;

/// Where the next fetch starts to search, and the earlier traces that it is to analyse with what it finds.
pub(crate) struct Cursor {
    /// Every trace that began before this has been fetched.
    pub position: DateTime<Utc>,
    pub(super) carried: FetchedTraces,
    /// Traces that the next fetch needs were dropped for their size.
    pub(super) overflowed: bool,
}

impl Cursor {
    pub fn at(position: DateTime<Utc>) -> Self {
        Self { position, carried: FetchedTraces::default(), overflowed: false }
    }

    pub fn traces_held(&self) -> usize {
        self.carried.len()
    }

    /// Drops the traces that ended before `time`, and then the oldest of those that do not fit.
    pub fn forget_before(&mut self, time: DateTime<Utc>) {
        self.overflowed = self.carried.keep_latest(time, MAX_CARRIED_BYTES);
    }
}

/// How far a fetch that started from a cursor has got.
pub(super) struct Scan {
    pub searched_until: DateTime<Utc>,
    /// When each trace began that a search has found, and that is still to be fetched.
    pub unfetched: BTreeMap<String, DateTime<Utc>>,
}

impl Scan {
    pub fn fetched_until(&self) -> DateTime<Utc> {
        self.unfetched.values().copied().fold(self.searched_until, DateTime::min)
    }
}
