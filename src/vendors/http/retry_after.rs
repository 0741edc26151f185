//! How long a vendor asks us to wait, in each vendor's spelling.

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::header::HeaderMap;

/// A longer wait is more likely a vendor's mistake than its wish.
const LONGEST: Duration = Duration::from_secs(3600);

/// A number of seconds above this is a Unix time (2001), not a delay.
const EARLIEST_UNIX_TIME: f64 = 1e9;

/// These come with every reply and describe the quota's period, so they are a delay only once it is used up.
const QUOTA_RESETS: [&str; 3] = ["ratelimit-reset", "x-ratelimit-reset", "x-ratelimit-period-in-sec"];

/// The wait that a failing reply asks for.
pub(super) fn read(headers: &HeaderMap, throttled: bool, now: DateTime<Utc>) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let quota_reset = || QUOTA_RESETS.into_iter().filter(|_| throttled).find_map(|name| seconds(text(name)?, now));
    let seconds = text("retry-after-ms")
        .and_then(|millis| Some(number(millis)? / 1000.0))
        .or_else(|| seconds(text("retry-after")?, now))
        .or_else(quota_reset)?;
    Some(Duration::from_secs_f64(seconds.clamp(0.0, LONGEST.as_secs_f64())))
}

/// Seconds from now, given as such, as a Unix time or as a date.
fn seconds(text: &str, now: DateTime<Utc>) -> Option<f64> {
    match number(text) {
        Some(unix_time) if unix_time > EARLIEST_UNIX_TIME => Some(unix_time - now.timestamp() as f64),
        Some(delay) => Some(delay),
        None => {
            let date = DateTime::parse_from_rfc2822(text).or_else(|_| DateTime::parse_from_rfc3339(text)).ok()?;
            Some((date.to_utc() - now).as_seconds_f64())
        }
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(throttled: bool, headers: &[(&'static str, &str)]) -> Option<f64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        read(&headers, throttled, "2026-03-02T10:00:00Z".parse().unwrap()).map(|wait| wait.as_secs_f64())
    }

    #[test]
    fn reads_every_spelling() {
        for (header, seconds) in [
            (("retry-after", "7"), 7.0),
            (("retry-after", "Mon, 02 Mar 2026 10:00:30 GMT"), 30.0),
            (("retry-after-ms", "1500"), 1.5),
            (("ratelimit-reset", "12"), 12.0),
            (("x-ratelimit-reset", "9"), 9.0),
            (("x-ratelimit-reset", "1772445645"), 45.0),
            (("x-ratelimit-reset", "2026-03-02T10:01:00Z"), 60.0),
            (("x-ratelimit-period-in-sec", "60"), 60.0),
        ] {
            assert_eq!(wait(true, &[header]), Some(seconds), "{header:?}");
        }
    }

    #[test]
    fn is_bounded_and_survives_nonsense() {
        assert_eq!(wait(true, &[("retry-after", "1e300")]), Some(3600.0));
        assert_eq!(wait(true, &[("retry-after", "-5")]), Some(0.0));
        assert_eq!(wait(true, &[("retry-after", "NaN")]), None);
        assert_eq!(wait(true, &[("retry-after", "soon"), ("ratelimit-reset", "3")]), Some(3.0));
    }

    #[test]
    fn a_quota_period_is_no_delay_for_a_server_error() {
        assert_eq!(wait(false, &[("x-ratelimit-reset", "3000")]), None);
        assert_eq!(wait(false, &[("retry-after", "4")]), Some(4.0));
    }
}
