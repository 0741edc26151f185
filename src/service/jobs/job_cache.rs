//! What a waiting job leaves in memory for its next run.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Values by job id. They only save work: a run at another replica, or after a restart, does without.
pub(super) struct JobCache<T> {
    values: Mutex<BTreeMap<String, T>>,
    /// Past this, the value of the first id is dropped.
    capacity: usize,
}

impl<T> JobCache<T> {
    pub fn new(capacity: usize) -> Self {
        Self { values: Mutex::default(), capacity }
    }

    pub fn keep(&self, job: &str, value: T) {
        let mut values = self.lock();
        values.insert(job.to_owned(), value);
        if values.len() > self.capacity {
            values.pop_first();
        }
    }

    pub fn take(&self, job: &str) -> Option<T> {
        self.lock().remove(job)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, T>> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
