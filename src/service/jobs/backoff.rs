//! How long to wait before another attempt, and when to stop trying.

use std::time::Duration;

use crate::vendors::http::Failure;

/// Waits that double from `first` up to `longest`.
pub(super) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
    pub attempts: u32,
}

impl Backoff {
    /// The wait after an attempt that had `earlier` ones before it, or `None` if they are used up.
    pub fn after(&self, earlier: u32) -> Option<Duration> {
        self.at_least(Duration::ZERO, earlier)
    }

    /// Like [`Backoff::after`], but never shorter than the vendor asked, and `None` if the failure will not pass.
    pub fn after_failure(&self, earlier: u32, failure: &Failure) -> Option<Duration> {
        self.at_least(failure.retry_after.unwrap_or_default(), earlier).filter(|_| failure.retryable)
    }

    fn at_least(&self, shortest: Duration, earlier: u32) -> Option<Duration> {
        let scheduled = self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest);
        // So that a storm's retries spread out.
        let jitter = scheduled.mul_f64(fastrand::f64() / 4.0);
        (earlier < self.attempts - 1).then(|| scheduled.max(shortest) + jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vendors::http::Reason;

    const BACKOFF: Backoff = Backoff { first: Duration::from_secs(4), longest: Duration::from_secs(20), attempts: 50 };

    #[test]
    fn doubles_levels_off_and_ends() {
        let seconds = [0, 1, 48, 49].map(|earlier| BACKOFF.after(earlier).map(|wait| wait.as_secs()));
        assert!(matches!(seconds, [Some(4..=5), Some(8..=10), Some(20..=25), None]), "{seconds:?}");
    }

    #[test]
    fn heeds_the_vendor() {
        let throttled = Failure { retry_after: Some(Duration::from_secs(600)), ..Failure::new(Reason::Throttled, "") };
        assert!(matches!(BACKOFF.after_failure(0, &throttled).unwrap().as_secs(), 600..=601));
        assert_eq!(BACKOFF.after_failure(0, &Failure::new(Reason::Unauthorized, "")), None);
    }
}
