//! How long to wait after a failure, and when to stop trying.

use std::time::Duration;

/// Waits that double from `first` up to `longest`.
pub(super) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
    pub attempts: u32,
}

impl Backoff {
    /// The wait after a failure that had `earlier` ones before it, or `None` if the attempts are used up.
    ///
    /// It is never shorter than the vendor `asked`. Up to a quarter is added, so that a storm's retries spread out.
    pub fn after(&self, earlier: u32, asked: Option<Duration>) -> Option<Duration> {
        let scheduled = self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest);
        let jitter = scheduled.mul_f64(fastrand::f64() / 4.0);
        (earlier < self.attempts - 1).then(|| scheduled.max(asked.unwrap_or_default()) + jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_levels_off_heeds_the_vendor_and_ends() {
        let backoff = Backoff { first: Duration::from_secs(4), longest: Duration::from_secs(20), attempts: 50 };
        let seconds =
            |earlier, asked: Option<u64>| Some(backoff.after(earlier, asked.map(Duration::from_secs))?.as_secs());
        assert!(matches!(seconds(0, None), Some(4..=5)));
        assert!(matches!(seconds(1, Some(1)), Some(8..=10)));
        assert!(matches!(seconds(48, None), Some(20..=25)));
        assert!(matches!(seconds(0, Some(600)), Some(600..=601)));
        assert_eq!(seconds(49, None), None);
    }
}
