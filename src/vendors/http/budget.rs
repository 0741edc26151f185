//! Keeps us inside a vendor's rate limit, and quiet for as long as it asked.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::telemetry::clock::Clock;

/// How many seconds' worth of requests may go at once after a quiet spell.
const BURST: Duration = Duration::from_secs(5);

/// A rate of requests that all clones share.
#[derive(Clone, Debug)]
pub struct Budget {
    interval: Duration,
    burst: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// When the requests admitted so far would all have gone, had they been evenly spaced.
    paid_until: DateTime<Utc>,
    quiet_until: DateTime<Utc>,
}

/// How many processes use the same vendors' accounts. Each keeps to its share of every budget.
#[derive(Clone, Debug, Default)]
pub struct Replicas(Arc<AtomicU32>);

impl Replicas {
    /// Takes effect from the next request.
    pub fn set(&self, count: u32) {
        self.0.store(count, Ordering::Relaxed);
    }

    fn count(&self) -> u32 {
        self.0.load(Ordering::Relaxed).max(1)
    }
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
        Self { interval, burst, state: Arc::default() }
    }

    /// Takes a turn and says how long to wait for it, or refuses and says when to come back.
    pub(super) fn reserve(
        &self,
        clock: &Clock,
        replicas: &Replicas,
        longest_wait: Duration,
    ) -> Result<Duration, Duration> {
        let (mut state, now) = (self.state(), clock.now());
        let until = |time: DateTime<Utc>| (time - now).to_std().unwrap_or_default();
        if state.quiet_until > now {
            return Err(until(state.quiet_until));
        }
        let wait = until(state.paid_until).saturating_sub(self.burst);
        if wait > longest_wait {
            return Err(wait);
        }
        state.paid_until = state.paid_until.max(now) + self.interval * replicas.count();
        Ok(wait)
    }

    /// Refuses every request before `until`.
    pub(super) fn keep_quiet(&self, until: DateTime<Utc>) {
        let mut state = self.state();
        state.quiet_until = state.quiet_until.max(until);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests may go now.
    fn drain(budget: &Budget, clock: &Clock, replicas: &Replicas) -> usize {
        std::iter::from_fn(|| budget.reserve(clock, replicas, Duration::ZERO).ok()).count()
    }

    #[test]
    fn waits_a_little_and_refuses_rather_than_wait_long() {
        let (budget, clock) = (Budget::per_minute(NonZeroU32::new(8).unwrap()), Clock::frozen_at(Utc::now()));
        let turns = [(); 3].map(|()| budget.reserve(&clock, &Replicas::default(), Duration::from_secs(5)));
        assert_eq!(turns, [Ok(Duration::ZERO), Ok(Duration::from_millis(2500)), Err(Duration::from_secs(10))]);
    }

    #[test]
    fn an_hourly_budget_lets_a_quarter_go_at_once() {
        let budget = Budget::per_hour(NonZeroU32::new(300).unwrap());
        assert_eq!(drain(&budget, &Clock::frozen_at(Utc::now()), &Replicas::default()), 76);
    }

    #[test]
    fn replicas_together_keep_to_one_budget() {
        let (clock, replicas) = (Clock::frozen_at(Utc::now()), Replicas::default());
        replicas.set(3);
        let budgets = [(); 3].map(|()| Budget::per_minute(NonZeroU32::new(60).unwrap()));
        let second = || {
            clock.advance(Duration::from_secs(1));
            budgets.iter().map(|budget| drain(budget, &clock, &replicas)).sum::<usize>()
        };
        assert_eq!([second(), (0..60).map(|_| second()).sum()], [6, 60]);
    }

    #[test]
    fn keeps_quiet_for_as_long_as_asked() {
        let (budget, clock) = (Budget::per_minute(NonZeroU32::MAX), Clock::frozen_at(Utc::now()));
        let pause = Duration::from_secs(30);
        budget.keep_quiet(clock.now() + pause);
        assert_eq!(budget.reserve(&clock, &Replicas::default(), Duration::ZERO), Err(pause));
        clock.advance(pause);
        assert_eq!(budget.reserve(&clock, &Replicas::default(), Duration::ZERO), Ok(Duration::ZERO));
    }
}
