//! The proofs of origin that several senders share. Errors are sentences for whoever set the sender up.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};

use super::Request;
use crate::vendors::http::Secret;
use crate::vendors::signing::{Keys, StandardKey, standard_parts};

/// How far a signed time may be from ours, which bounds how long a captured request is of use.
const TOLERANCE_SECONDS: u64 = 5 * 60;

pub(super) const NO_MATCH: &str = "the signature matches none of this webhook's `secrets`";

/// For senders that sign nothing: a secret as a Bearer token, or as the password of Basic credentials.
pub(super) fn token(secrets: &Keys<Secret>, request: &Request<'_>) -> Result<(), String> {
    let header = (request.header)("authorization");
    let header =
        header.ok_or("the Authorization header is missing; send `Bearer` and one of this webhook's `secrets`")?;
    let (scheme, credentials) = header.trim().split_once(' ').unwrap_or_default();
    let token = match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => password(credentials.trim()),
        _ => return Err("the Authorization header must start with `Bearer` or `Basic`".into()),
    };
    match token {
        Some(token) if secrets.contain(&token) => Ok(()),
        _ => Err("the token matches none of this webhook's `secrets`".into()),
    }
}

fn password(basic_credentials: &str) -> Option<Vec<u8>> {
    let decoded = BASE64_STANDARD.decode(basic_credentials).ok()?;
    decoded.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
}

/// The Standard Webhooks scheme.
pub(super) fn standard(secrets: &Keys<StandardKey>, request: &Request<'_>, now: DateTime<Utc>) -> Result<(), String> {
    let header = |name| standard_header(request, name);
    let (signatures, id, timestamp) = (header("signature")?, header("id")?, header("timestamp")?);
    if id.contains('.') {
        return Err("webhook-id must not contain a full stop, which separates the parts that are signed".into());
    }
    let signatures = signatures.split(' ').filter_map(|entry| BASE64_STANDARD.decode(entry.strip_prefix("v1,")?).ok());
    if !secrets.signed(&standard_parts(id, timestamp, request.body), signatures) {
        return Err(NO_MATCH.into());
    }
    fresh("webhook-timestamp", timestamp, now)
}

/// Svix, where the scheme comes from, puts its own name on the same headers.
pub(super) fn standard_header<'a>(request: &Request<'a>, name: &str) -> Result<&'a str, String> {
    let value = ["webhook", "svix"].iter().find_map(|prefix| (request.header)(&format!("{prefix}-{name}")));
    value.ok_or_else(|| format!("the webhook-{name} header is missing"))
}

/// Refuses a signed time that is not about now.
pub(super) fn fresh(name: &str, timestamp: &str, now: DateTime<Utc>) -> Result<(), String> {
    match timestamp.parse::<i64>() {
        Ok(seconds) if seconds.abs_diff(now.timestamp()) <= TOLERANCE_SECONDS => Ok(()),
        _ => Err(format!(
            "{name} must be this attempt's time in Unix seconds, within {TOLERANCE_SECONDS} of ours, {}",
            now.timestamp()
        )),
    }
}
