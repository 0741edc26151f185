//! Keeps us inside a vendor's rate limit, and quiet for as long as it asked.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::Instant;

/// A request waits this long for its turn at most. A longer wait is its caller's to schedule.
const PATIENCE: Duration = Duration::from_secs(5);

/// How many seconds' worth of requests may go at once after a quiet spell.
const BURST: Duration = Duration::from_secs(5);

/// A rate of requests that all clones share.
#[derive(Clone, Debug)]
pub struct Budget {
    interval: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    /// When the requests admitted so far would all have gone, had they been evenly spaced.
    paid_until: Instant,
    /// A time of day, like the due times of the retries that it must agree with.
    quiet_until: Option<DateTime<Utc>>,
}

impl Budget {
    /// A budget of `requests` a minute.
    pub fn per_minute(requests: NonZeroU32) -> Self {
        let state = State { paid_until: Instant::now(), quiet_until: None };
        Self { interval: Duration::from_secs(60) / requests.get(), state: Arc::new(Mutex::new(state)) }
    }

    /// Takes a turn and says how long to wait for it, or refuses and says when to come back.
    pub(super) fn reserve(&self, time_of_day: DateTime<Utc>) -> Result<Duration, Duration> {
        let mut state = self.state();
        let quiet = state.quiet_until.and_then(|until| (until - time_of_day).to_std().ok()).unwrap_or_default();
        if !quiet.is_zero() {
            return Err(quiet);
        }
        let now = Instant::now();
        let wait = state.paid_until.saturating_duration_since(now).saturating_sub(BURST);
        if wait > PATIENCE {
            return Err(wait);
        }
        state.paid_until = state.paid_until.max(now) + self.interval;
        Ok(wait)
    }

    /// Refuses every request before `until`.
    pub(super) fn keep_quiet(&self, until: DateTime<Utc>) {
        let mut state = self.state();
        state.quiet_until = state.quiet_until.max(Some(until));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_rather_than_wait_long() {
        let budget = Budget::per_minute(NonZeroU32::MIN);
        assert_eq!(budget.reserve(Utc::now()), Ok(Duration::ZERO));
        assert!(budget.clone().reserve(Utc::now()).is_err());
    }

    #[test]
    fn keeps_quiet_for_as_long_as_asked() {
        let (budget, now, pause) = (Budget::per_minute(NonZeroU32::MAX), Utc::now(), Duration::from_secs(30));
        budget.keep_quiet(now + pause);
        assert_eq!(budget.reserve(now), Err(pause));
        assert_eq!(budget.reserve(now + pause), Ok(Duration::ZERO));
    }
}
