//! Fields whose form a vendor does not promise. What cannot be read is absent, and costs nobody their incident.

use chrono::{DateTime, NaiveDateTime, Utc};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::clues::is_blank;
use super::trigger::is_plausible;

/// A string or a number, unless it is what a template leaves where it had nothing to put.
pub(super) fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => Some(text).filter(|text| !is_blank(text.trim())),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    })
}

/// RFC 3339, the same with no offset (which means UTC), or Unix seconds or milliseconds.
pub(super) fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    let Some(text) = text(deserializer)? else { return Ok(None) };
    let number = text.parse::<f64>().ok().map(|number| number as i64);
    let call_meanings = [
        text.parse().ok(),
        text.replace(' ', "T").parse::<NaiveDateTime>().ok().map(|time| time.and_utc()),
        number.and_then(DateTime::from_timestamp_secs),
        number.and_then(DateTime::from_timestamp_millis),
    ];
    Ok(call_meanings.into_iter().flatten().find(is_plausible))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_a_time_in_every_form_and_nonsense_as_none() {
        for form in [
            json!("2026-09-14T12:05:12+02:00"),
            json!("2026-09-14T10:05:12.000000"),
            json!("2026-09-14 10:05:12"),
            json!(1_789_380_312),
            json!(1_789_380_312.4),
            json!("1789380312000"),
        ] {
            assert_eq!(time(&form).unwrap(), "2026-09-14T10:05:12Z".parse().ok(), "{form}");
        }
        for nonsense in
            [json!(""), json!("$DATE"), json!("0001-01-01T00:00:00Z"), json!(1e300), json!("NaN"), json!([])]
        {
            assert_eq!(time(&nonsense).unwrap(), None, "{nonsense}");
        }
    }
}
