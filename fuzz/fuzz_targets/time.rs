//! A time that is accepted means the same when it is written in RFC 3339 and read again.

#![no_main]

use chrono::{DateTime, Utc};
use racemark::Manifest;
use racemark_fuzz::{history, report};
use serde_json::{Value, json};

fn instant(time: Value) -> Option<DateTime<Utc>> {
    let history = history(&json!({"tool": "a", "start": time})).ok()?;
    report(&history, &Manifest::default()).coverage.from
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(time) = instant(text.into()) {
        assert_eq!(instant(json!(time)), Some(time));
    }
});
