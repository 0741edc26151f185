//! The time of day, which tests can set.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::{DateTime, Utc};

/// The system's clock, or one that moves only when told. Clones share their time.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    frozen_micros: Option<Arc<AtomicI64>>,
}

impl Clock {
    /// The system's clock.
    pub fn system() -> Self {
        Self::default()
    }

    /// A clock that stays at `time` until it is advanced.
    #[cfg(test)]
    pub fn frozen_at(time: DateTime<Utc>) -> Self {
        Self { frozen_micros: Some(Arc::new(AtomicI64::new(time.timestamp_micros()))) }
    }

    /// The current time.
    pub fn now(&self) -> DateTime<Utc> {
        let frozen = self.frozen_micros.as_ref().map(|micros| micros.load(Ordering::SeqCst));
        frozen.and_then(DateTime::from_timestamp_micros).unwrap_or_else(Utc::now)
    }

    /// Moves a frozen clock forward. The system's clock cannot be moved.
    #[cfg(test)]
    pub fn advance(&self, by: std::time::Duration) {
        if let Some(micros) = &self.frozen_micros {
            micros.fetch_add(i64::try_from(by.as_micros()).unwrap_or(i64::MAX), Ordering::SeqCst);
        }
    }
}
