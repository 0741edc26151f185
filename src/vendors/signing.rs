//! HMAC-SHA256 under several keys at once, so that a secret can be rotated with no gap.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use chrono::{DateTime, Utc};
use hmac::{Hmac, KeyInit, Mac};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretSlice};
use serde::Deserialize;
use serde_json::Value;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::vendors::http::{Request, Secret};

/// More signatures than any rotation needs are not looked at.
const MAX_SIGNATURES: usize = 16;
const SHORTEST_KEY_BYTES: usize = 16;

/// A `secrets` list, which is never empty.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<K>")]
#[schemars(inline, with = "Vec<String>", bound = "", extend("minItems" = 1))]
pub struct Keys<K>(Vec<K>);

/// A secret, and the way in which its vendor makes a key of it.
pub trait Key {
    fn bytes(&self) -> &[u8];
}

impl<K: Key> Keys<K> {
    /// The signature of the joined `parts` under each key.
    pub fn sign(&self, parts: &[&[u8]]) -> Vec<Vec<u8>> {
        self.0.iter().map(|key| hmac_sha256(key.bytes(), parts)).collect()
    }

    /// Whether any of the signatures is that of the joined `parts` under any of the keys.
    pub fn signed(&self, parts: &[&[u8]], signatures: impl IntoIterator<Item = Vec<u8>>) -> bool {
        let expected = self.sign(parts);
        let is_expected = |given: Vec<u8>| expected.iter().any(|digest| digest.ct_eq(&given).into());
        signatures.into_iter().take(MAX_SIGNATURES).any(is_expected)
    }

    /// Whether `token` is one of the keys.
    pub fn contain(&self, token: &[u8]) -> bool {
        self.0.iter().any(|key| key.bytes().ct_eq(token).into())
    }
}

impl<K> TryFrom<Vec<K>> for Keys<K> {
    type Error = &'static str;

    fn try_from(keys: Vec<K>) -> Result<Self, Self::Error> {
        if keys.is_empty() { Err("the list is empty; give at least one secret") } else { Ok(Self(keys)) }
    }
}

// A vendor's secret may look like base64, but its own bytes are the key.
impl Key for Secret {
    fn bytes(&self) -> &[u8] {
        self.expose().trim().as_bytes()
    }
}

/// The bytes that a Standard Webhooks secret, `whsec_…`, encodes.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Secret")]
pub struct StandardKey(SecretSlice<u8>);

impl TryFrom<Secret> for StandardKey {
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

impl Key for StandardKey {
    fn bytes(&self) -> &[u8] {
        self.0.expose_secret()
    }
}

impl fmt::Debug for StandardKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl Keys<StandardKey> {
    /// Gives `request` a JSON body, signed by the Standard Webhooks scheme.
    pub fn seal<'a>(&self, request: Request<'a>, id: &str, now: DateTime<Utc>, body: &Value) -> Request<'a> {
        let (timestamp, body) = (now.timestamp().to_string(), body.to_string());
        let digests = self.sign(&standard_parts(id, &timestamp, body.as_bytes()));
        let signatures = Vec::from_iter(digests.iter().map(|digest| format!("v1,{}", BASE64_STANDARD.encode(digest))));
        let request = request.header("webhook-id", id).header("webhook-timestamp", &timestamp);
        request.header("webhook-signature", &signatures.join(" ")).body("application/json", body)
    }
}

/// What the Standard Webhooks scheme signs.
pub fn standard_parts<'a>(id: &'a str, timestamp: &'a str, body: &'a [u8]) -> [&'a [u8]; 5] {
    [id.as_bytes(), b".", timestamp.as_bytes(), b".", body]
}

pub fn hmac_sha256(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}
