//! A cache of bounded size in which those who want the same thing at once fetch it once.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Charged for every key, so that empty results are bounded too.
const SLOT_BYTES: usize = 512;

/// Whoever holds the lock is fetching; the rest wait, and then find the value.
type Slot<V> = Arc<tokio::sync::Mutex<Option<Arc<V>>>>;

pub(super) struct Cache<K, V> {
    generations: Mutex<Generations<K, V>>,
    max_bytes: usize,
    size_of: fn(&V) -> usize,
}

/// When the young half is full it becomes the old half, and what was old is forgotten.
struct Generations<K, V> {
    young: HashMap<K, Slot<V>>,
    old: HashMap<K, Slot<V>>,
    young_bytes: usize,
}

impl<K: Hash + Eq + Clone, V> Cache<K, V> {
    pub fn new(max_bytes: usize, size_of: fn(&V) -> usize) -> Self {
        let generations = Generations { young: HashMap::new(), old: HashMap::new(), young_bytes: 0 };
        Self { generations: Mutex::new(generations), max_bytes, size_of }
    }

    /// The cached value if it `will_do`, or else the result of `fetch`. Errors are not kept.
    pub async fn get<E>(
        &self,
        key: &K,
        will_do: impl FnOnce(&V) -> bool,
        fetch: impl Future<Output = Result<V, E>>,
    ) -> Result<Arc<V>, E> {
        let slot = self.slot(key);
        let mut slot = slot.lock().await;
        if let Some(value) = slot.as_ref().filter(|value| will_do(value)) {
            return Ok(value.clone());
        }
        let value = Arc::new(fetch.await?);
        self.generations().charge((self.size_of)(&value), self.max_bytes);
        Ok(slot.insert(value).clone())
    }

    fn slot(&self, key: &K) -> Slot<V> {
        let mut generations = self.generations();
        if let Some(slot) = generations.young.get(key).or_else(|| generations.old.get(key)) {
            return slot.clone();
        }
        generations.charge(SLOT_BYTES, self.max_bytes);
        generations.young.entry(key.clone()).or_default().clone()
    }

    fn generations(&self) -> MutexGuard<'_, Generations<K, V>> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K, V> Generations<K, V> {
    fn charge(&mut self, bytes: usize, max_bytes: usize) {
        self.young_bytes += bytes;
        if self.young_bytes > max_bytes / 2 {
            self.old = mem::take(&mut self.young);
            self.young_bytes = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value that `key` ends up with when `offered` is there to be fetched.
    async fn get(cache: &Cache<u32, u32>, key: u32, offered: u32) -> u32 {
        let fetch = async {
            tokio::task::yield_now().await;
            Ok::<_, ()>(offered)
        };
        *cache.get(&key, |_| true, fetch).await.unwrap()
    }

    #[tokio::test]
    async fn simultaneous_callers_share_one_fetch() {
        let cache = Cache::new(1 << 20, |_| 1);
        assert_eq!(futures_util::future::join(get(&cache, 1, 10), get(&cache, 1, 20)).await, (10, 10));
    }

    #[tokio::test]
    async fn the_oldest_are_forgotten() {
        let cache = Cache::new(40_000, |_| 5000);
        for key in 0..20 {
            get(&cache, key, 1).await;
        }
        assert_eq!((get(&cache, 19, 2).await, get(&cache, 0, 2).await), (1, 2));
    }
}
