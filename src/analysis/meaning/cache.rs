//! What was made once for a text, for every thread.

use std::sync::{PoisonError, RwLock};

use foldhash::HashMap;

/// When it is full, it makes things afresh.
pub(super) struct Cache<T>(RwLock<HashMap<String, T>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T: Clone> Cache<T> {
    const MAX_ENTRIES: usize = 4096;
    const MAX_KEY_BYTES: usize = 4096;

    pub(super) fn get_or_make(&self, key: &str, make: impl FnOnce() -> T) -> T {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(key) {
            return known.clone();
        }
        let (made, mut all) = (make(), self.0.write().unwrap_or_else(PoisonError::into_inner));
        if all.len() < Self::MAX_ENTRIES && key.len() <= Self::MAX_KEY_BYTES {
            all.insert(key.to_owned(), made.clone());
        }
        made
    }
}
