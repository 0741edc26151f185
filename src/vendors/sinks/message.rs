//! A message on its way into the outbox, and on its way out.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Topic;
use crate::vendors::http::{Failure, Reason};

/// Something to be said once. A later message with the same key is an edit of it, or is not sent.
#[derive(Debug)]
pub struct Message {
    pub key: String,
    pub topic: Topic,
    /// All that its sink needs to send it, except credentials.
    pub payload: Value,
    /// How much it is worth knowing. A message is never replaced by a lesser one.
    pub rank: i64,
    /// What it says, however it is worded. Between messages of equal rank, only new content is worth an edit.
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
