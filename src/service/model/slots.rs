//! A place for each answer that runs share. Whoever holds one has the sole right to ask; others wait, and then find it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;

/// Past this, every answer that nobody is using is forgotten.
const MAX_SLOTS: usize = 5000;

type Shared<T> = Arc<tokio::sync::Mutex<Option<T>>>;
pub(super) type Slot<T> = OwnedMutexGuard<Option<T>>;

pub(super) struct Slots<T>(Mutex<HashMap<[u8; 32], Shared<T>>>);

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Slots<T> {
    pub async fn lock(&self, key: &str) -> Slot<T> {
        self.shared(key).lock_owned().await
    }

    /// In one order, so that no two runs can wait for each other.
    pub async fn lock_all(&self, keys: impl Iterator<Item = &String>) -> BTreeMap<String, Slot<T>> {
        let mut slots = BTreeMap::new();
        for key in keys.collect::<BTreeSet<_>>() {
            slots.insert(key.clone(), self.lock(key).await);
        }
        slots
    }

    fn shared(&self, key: &str) -> Shared<T> {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if slots.len() >= MAX_SLOTS {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        }
        slots.entry(Sha256::digest(key).into()).or_default().clone()
    }
}
