//! HMAC-SHA256 under several keys at once, so that a secret can be rotated with no gap.

use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;
use subtle::ConstantTimeEq;

/// More signatures than any rotation needs are not looked at.
const MAX_SIGNATURES: usize = 16;

/// A `secrets` list, which is never empty.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<K>")]
pub struct Keys<K>(Vec<K>);

/// A secret, and the way in which its sender makes a key of it.
pub trait Key {
    fn bytes(&self) -> &[u8];
}

impl<K: Key> Keys<K> {
    /// Whether any of the signatures is that of the joined `parts` under any of the keys.
    pub fn signed(&self, parts: &[&[u8]], signatures: impl Iterator<Item = Vec<u8>>) -> bool {
        let expected: Vec<_> = self.0.iter().map(|key| hmac_sha256(key.bytes(), parts)).collect();
        signatures.take(MAX_SIGNATURES).any(|given| expected.iter().any(|digest| digest.ct_eq(&given).into()))
    }
}

impl<K> TryFrom<Vec<K>> for Keys<K> {
    type Error = &'static str;

    fn try_from(keys: Vec<K>) -> Result<Self, Self::Error> {
        if keys.is_empty() { Err("the list is empty; give at least one secret") } else { Ok(Self(keys)) }
    }
}

pub fn hmac_sha256(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}
