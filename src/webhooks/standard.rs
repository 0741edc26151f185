//! Any system that can sign by the Standard Webhooks scheme.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use chrono::{DateTime, Utc};
use secrecy::{ExposeSecret, SecretSlice};
use serde::Deserialize;

use super::anomaly::Anomaly;
use super::signature::{Key, Keys};
use super::trigger::check_id;
use super::{Event, Request, Sender, read_json};
use crate::http::Secret;

/// How far a signed time may be from ours, which bounds how long a captured request is of use.
const TOLERANCE_SECONDS: u64 = 5 * 60;
const SHORTEST_KEY_BYTES: usize = 16;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Standard {
    secrets: Keys<SigningKey>,
}

/// The bytes that a `whsec_…` secret encodes.
#[derive(Deserialize)]
#[serde(try_from = "Secret")]
struct SigningKey(SecretSlice<u8>);

impl TryFrom<Secret> for SigningKey {
    type Error = String;

    fn try_from(secret: Secret) -> Result<Self, String> {
        let encoded = secret.expose().trim().trim_start_matches("whsec_").trim_end_matches('=');
        match BASE64_STANDARD_NO_PAD.decode(encoded) {
            Ok(key) if key.len() >= SHORTEST_KEY_BYTES => Ok(Self(key.into())),
            _ => Err(format!(
                "a secret must be `whsec_` and the base64 of at least {SHORTEST_KEY_BYTES} bytes; \
                 make one with: echo whsec_$(openssl rand -base64 32)"
            )),
        }
    }
}

impl Key for SigningKey {
    fn bytes(&self) -> &[u8] {
        self.0.expose_secret()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a `type` and `data`")]
struct AnyMessage {
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct AnomalyMessage {
    timestamp: Option<DateTime<Utc>>,
    data: Anomaly,
}

/// Svix, where the scheme comes from, puts its own name on the same headers.
fn header<'a>(request: &Request<'a>, name: &str) -> Result<&'a str, String> {
    let value = ["webhook", "svix"].iter().find_map(|prefix| (request.header)(&format!("{prefix}-{name}")));
    value.ok_or_else(|| format!("the webhook-{name} header is missing"))
}

impl Sender for Standard {
    fn verify(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<(), String> {
        let (signatures, id, timestamp) =
            (header(request, "signature")?, header(request, "id")?, header(request, "timestamp")?);
        if id.contains('.') {
            return Err("webhook-id must not contain a full stop, which separates the parts that are signed".into());
        }
        let signatures =
            signatures.split(' ').filter_map(|entry| BASE64_STANDARD.decode(entry.strip_prefix("v1,")?).ok());
        if !self.secrets.signed(&[id.as_bytes(), b".", timestamp.as_bytes(), b".", request.body], signatures) {
            return Err("the signature matches none of this webhook's `secrets`".into());
        }
        match timestamp.parse::<i64>() {
            Ok(seconds) if seconds.abs_diff(now.timestamp()) <= TOLERANCE_SECONDS => Ok(()),
            _ => Err(format!(
                "webhook-timestamp must be this attempt's time in Unix seconds, within {TOLERANCE_SECONDS} of ours, {}",
                now.timestamp()
            )),
        }
    }

    fn parse(&self, request: &Request<'_>) -> Result<Event, String> {
        let AnyMessage { kind } = read_json(request.body)?;
        if kind.as_deref() != Some("anomaly.detected") {
            return Ok(Event::Ignored("only the type anomaly.detected starts an investigation"));
        }
        let id = header(request, "id")?;
        check_id("webhook-id", id)?;
        let AnomalyMessage { timestamp, data } = read_json(request.body)?;
        let trigger = data.into_trigger(&format!("webhooks.{}", request.webhook), id, timestamp)?;
        Ok(Event::Incident { id: id.to_owned(), trigger: trigger.into() })
    }
}
