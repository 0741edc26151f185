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
    burst: Duration,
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
        Self::new(Duration::from_secs(60) / requests.get(), BURST)
    }

    /// A budget of `requests` an hour. A quarter may go at once, since an incident cannot wait for even spacing.
    pub fn per_hour(requests: NonZeroU32) -> Self {
        // An hour that begins with a burst spends 80 minutes' worth.
        Self::new(Duration::from_mins(80) / requests.get(), Duration::from_mins(20))
    }

    fn new(interval: Duration, burst: Duration) -> Self {
        let state = State { paid_until: Instant::now(), quiet_until: None };
        Self { interval, burst, state: Arc::new(Mutex::new(state)) }
    }

    /// Takes a turn and says how long to wait for it, or refuses and says when to come back.
    pub(super) fn reserve(&self, time_of_day: DateTime<Utc>) -> Result<Duration, Duration> {
        let mut state = self.state();
        let quiet = state.quiet_until.and_then(|until| (until - time_of_day).to_std().ok()).unwrap_or_default();
        if !quiet.is_zero() {
            return Err(quiet);
        }
        let now = Instant::now();
        let wait = state.paid_until.saturating_duration_since(now).saturating_sub(self.burst);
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
    fn an_hourly_budget_lets_a_quarter_go_at_once() {
        let budget = Budget::per_hour(NonZeroU32::new(300).unwrap());
        assert!((0..75).all(|_| budget.reserve(Utc::now()) == Ok(Duration::ZERO)));
        assert!((0..75).any(|_| budget.reserve(Utc::now()).is_err()));
    }

    #[test]
    fn keeps_quiet_for_as_long_as_asked() {
        let (budget, now, pause) = (Budget::per_minute(NonZeroU32::MAX), Utc::now(), Duration::from_secs(30));
        budget.keep_quiet(now + pause);
        assert_eq!(budget.reserve(now), Err(pause));
        assert_eq!(budget.reserve(now + pause), Ok(Duration::ZERO));
    }
}
