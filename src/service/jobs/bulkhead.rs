//! Limits how many of a lane's workers one source can occupy, so that one that hangs leaves workers for the others.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

/// A worker waits for a place only while places keep coming free at least this often.
const STALLED_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Bulkhead {
    places: Semaphore,
    last_admission: Mutex<Instant>,
}

impl Bulkhead {
    pub fn new(places: usize) -> Self {
        Self { places: Semaphore::new(places), last_admission: Mutex::new(Instant::now()) }
    }

    /// A place, or `None` if all are held by stalled work. The job should then give its worker back and return later.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        let mut place = std::pin::pin!(self.places.acquire());
        loop {
            let seen = *self.last_admission();
            match timeout_at(seen + STALLED_AFTER, &mut place).await {
                Ok(place) => {
                    *self.last_admission() = Instant::now();
                    return place.ok();
                }
                Err(_) if *self.last_admission() == seen => return None,
                Err(_) => {}
            }
        }
    }

    fn last_admission(&self) -> MutexGuard<'_, Instant> {
        self.last_admission.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
