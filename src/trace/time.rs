//! Instants, in the spellings that traces use.

use chrono::{DateTime, NaiveDateTime, SecondsFormat, Utc};

/// Nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Time(pub(crate) i64);

impl Time {
    /// Reads a date and time (UTC unless it says otherwise), or an epoch number of any usual unit.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        Self::from_epoch(text).or_else(|| Self::from_date(text))
    }

    /// A field that is defined as nanoseconds, where zero means that it is not set.
    pub(super) fn from_unix_nanos(text: &str) -> Option<Self> {
        text.parse().ok().map(Self).or_else(|| Self::parse(text)).filter(|time| time.0 > 0)
    }

    pub(super) fn from_parts(seconds: u32, nanos: u32) -> Option<Self> {
        (nanos < 1_000_000_000).then(|| Self(i64::from(seconds) * 1_000_000_000 + i64::from(nanos)))
    }

    /// The unit is told by size: no two units give a date between 1974 and 2262 for the same number.
    fn from_epoch(text: &str) -> Option<Self> {
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0)?;
        let nanos_per_unit: i64 = match number {
            ..1e11 => 1_000_000_000,
            ..1e14 => 1_000_000,
            ..1e17 => 1_000,
            _ => 1,
        };
        // A float cannot hold nanoseconds since 1970, so the digits are read apart where they can be.
        let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
        let (whole, fraction) = match whole.parse::<i64>() {
            Ok(whole) if !fraction.contains(['e', 'E']) => (whole, fraction.parse().unwrap_or(0.0)),
            _ if number < i64::MAX as f64 => (number as i64, number.fract()),
            _ => return None,
        };
        whole.checked_mul(nanos_per_unit)?.checked_add((fraction * nanos_per_unit as f64).round() as i64).map(Self)
    }

    fn from_date(text: &str) -> Option<Self> {
        let instant = DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_rfc2822(text)).ok();
        let instant = instant.map(|instant| instant.to_utc()).or_else(|| {
            let text =
                text.trim_end_matches("UTC").trim_end().replacen(' ', "T", 1).replace(',', ".").replace('/', "-");
            ["%Y-%m-%dT%H:%M:%S%.f", "%Y%m%dT%H%M%S%.f", "%Y-%m-%dT%H:%M"].iter().find_map(|format| {
                let zoned = DateTime::parse_from_str(&text, &format!("{format} %#z")).map(|instant| instant.to_utc());
                zoned.or_else(|_| NaiveDateTime::parse_from_str(&text, format).map(|naive| naive.and_utc())).ok()
            })
        })?;
        instant.timestamp_nanos_opt().filter(|nanos| *nanos >= 0).map(Self)
    }

    pub(crate) fn plus(self, nanos: i64) -> Self {
        Self(self.0.saturating_add(nanos.max(0)))
    }

    pub(crate) fn to_utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_nanos(self.0)
    }

    pub(crate) fn to_rfc3339(self) -> String {
        self.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_instant() {
        for text in [
            "2026-03-02T10:00:00.12Z",
            "2026-03-02t10:00:00.120z",
            "2026-03-02T11:00:00.120+01:00",
            "2026-03-02T11:00:00.120+0100",
            "2026-03-02 10:00:00.120+00",
            "2026-03-02 11:00:00.120 +0100",
            "2026-03-02T10:00:00.120000",
            "2026-03-02 10:00:00,120",
            "2026/03/02 10:00:00.120 UTC",
            "20260302T100000.120Z",
            "1772445600.12",
            "1772445600120",
            "1.77244560012e12",
            "1772445600120000",
            "1772445600120000000",
        ] {
            assert_eq!(Time::parse(text), Some(Time(1_772_445_600_120_000_000)), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_time_is_refused() {
        for text in ["", "soon", "NaN", "inf", "-1", "1e300", "99999999999", "0001-01-01T00:00:00Z", "03/02/2026"] {
            assert_eq!(Time::parse(text), None, "{text}");
        }
    }
}
