//! Webhook senders: each proves that a request is its own, and then reads it into a [`Trigger`].

mod anomaly;
mod clues;
mod pagerduty;
mod signature;
mod standard;
mod trigger;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

pub use self::anomaly::read_manual_request;
pub use self::clues::Clues;
pub use self::pagerduty::sign as sign_as_pagerduty;
pub use self::trigger::{Trigger, Window};

/// A `[webhooks.NAME]` table.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Settings {
    Pagerduty(pagerduty::PagerDuty),
    Standard(standard::Standard),
}

impl Settings {
    /// Verifies the request, and only then parses it.
    pub fn receive(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<Event, Refusal> {
        let sender: &dyn Sender = match self {
            Self::Pagerduty(sender) => sender,
            Self::Standard(sender) => sender,
        };
        sender.verify(request, now).map_err(Refusal::Unauthentic)?;
        sender.parse(request).map_err(Refusal::Malformed)
    }
}

/// Errors are sentences for whoever set the sender up.
trait Sender {
    fn verify(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<(), String>;
    fn parse(&self, request: &Request<'_>) -> Result<Event, String>;
}

/// A request as it came off the wire.
pub struct Request<'a> {
    /// The `NAME` of the webhook that it was sent to.
    pub webhook: &'a str,
    /// Looks a header up by its lower-case name.
    pub header: &'a dyn Fn(&str) -> Option<&'a str>,
    pub body: &'a [u8],
}

/// What an authentic request means.
#[derive(Debug)]
pub enum Event {
    /// `id` is the same on every repeat of this event.
    Incident { id: String, trigger: Box<Trigger> },
    /// Nothing to investigate, and why.
    Ignored(&'static str),
}

/// Why a request was turned away.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unauthentic(String),
    #[error("{0}")]
    Malformed(String),
}

/// Parses a body. An error names the field at fault.
fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let mut json = serde_json::Deserializer::from_slice(body);
    let not_json = |error: &serde_json::Error| format!("the body is not valid JSON: {error}");
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| match error.inner().classify() {
        Category::Data if error.path().iter().len() == 0 => format!("the body: {:.300}", error.inner().to_string()),
        Category::Data => format!("`{:.100}`: {:.300}", error.path().to_string(), error.inner().to_string()),
        _ => not_json(error.inner()),
    })?;
    json.end().map_err(|error| not_json(&error))?;
    Ok(value)
}
