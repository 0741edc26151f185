//! A message on its way into the outbox, and on its way out.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Topic;
use crate::http::{Failure, Reason};

/// How every note and page begins. It comes first so that no cut can remove it.
const MARKER_PREFIX: &str = "[racemark:";

/// How the key of every alert that we raise begins.
pub(super) const ALERT_KEY_PREFIX: &str = "racemark-";

const KEY_DIGITS: usize = 16;

/// Something to be said once. A later message with the same key is an edit of it, or is not sent.
#[derive(Debug)]
pub struct Message {
    pub key: String,
    pub topic: Topic,
    /// All that its sink needs to send it, except credentials.
    pub payload: Value,
    /// How much it is worth knowing. A message is never replaced by a lesser one.
    pub rank: i64,
    /// What it says, however it is worded. Between messages of equal merit, only a new gist is worth an edit.
    pub content_hash: String,
}

impl Message {
    /// A message that is never edited: the first with its key stands.
    pub(super) fn once(key: String, topic: Topic, payload: Value) -> Self {
        Self { key, topic, payload, rank: 0, content_hash: String::new() }
    }
}

/// A stored message, for one attempt at sending.
#[derive(Clone, Copy)]
pub struct SendAttempt<'a> {
    pub key: &'a str,
    pub payload: &'a Value,
    /// Whether an earlier attempt or version may have got through, so that the sink must be searched first.
    pub may_have_arrived: bool,
    /// The time of this attempt.
    pub now: DateTime<Utc>,
}

impl<'a> SendAttempt<'a> {
    pub(super) fn open<T: Deserialize<'a>>(&self) -> Result<T, Failure> {
        T::deserialize(self.payload)
            .map_err(|_| Failure::new(Reason::BadRequest, "the message was written for a sink of another `type`"))
    }
}

/// The payload of a note on an incident.
#[derive(Deserialize, Serialize)]
pub(super) struct NotePayload<'a> {
    pub incident: &'a str,
    pub content: &'a str,
}

/// Sixteen hex digits that depend on `parts` alone, and so are the same on every run and every replica.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let hash = parts.into_iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0]));
    hex::encode(&hash.finalize()[..KEY_DIGITS / 2])
}

pub(super) fn marker(key: &str) -> String {
    format!("{MARKER_PREFIX}{key}]")
}

/// Whether a note that a sink lists is the one with this key.
pub(super) fn is_marked(text: Option<&str>, key: &str) -> bool {
    text.is_some_and(|text| text.starts_with(&marker(key)))
}

/// Whether one of our markers is anywhere in the text.
pub fn quotes_us(text: &str) -> bool {
    text.match_indices(MARKER_PREFIX).any(|(start, _)| is_our_own(&text[start..]))
}

/// Whether an incident's title or an alert's key is one that racemark wrote.
pub fn is_our_own(text: &str) -> bool {
    let is_key = |key: &str| key.len() == KEY_DIGITS && key.bytes().all(|digit| digit.is_ascii_hexdigit());
    let in_marker = text.strip_prefix(MARKER_PREFIX).and_then(|rest| Some(rest.split_once(']')?.0));
    in_marker.or(text.strip_prefix(ALERT_KEY_PREFIX)).is_some_and(is_key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_its_own_words_from_alerts_about_racemark() {
        let key = digest(["notes", "Q2RK"]);
        assert!(is_our_own(&format!("{} HIGH: lost update", marker(&key))));
        assert!(is_our_own(&format!("{ALERT_KEY_PREFIX}{key}")));
        assert!(!is_our_own("racemark-0 is out of memory"));
    }
}
