//! Proof of having signed in. It is signed and not stored, so that any replica can check it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use chrono::{DateTime, TimeDelta, Utc};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::config::{Access, Credential};

/// One shift.
pub const LIFETIME: TimeDelta = TimeDelta::hours(12);

/// What a pass is good for. One cannot stand in for the other.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Cookie,
    /// The demo's link, which is exchanged for a cookie.
    Link,
}

/// Signs with a key that is kept in the database.
pub struct Notary(Hmac<Sha256>);

impl Notary {
    pub fn new(key: &str) -> Self {
        Self(Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length"))
    }

    /// The token is part of what is signed, so changing it signs everybody out.
    pub fn issue(&self, purpose: Purpose, credential: Credential<'_>, name: &str, now: DateTime<Utc>) -> String {
        let claim = format!("{}.{}", (now + LIFETIME).timestamp(), BASE64.encode(name));
        format!("{claim}.{}", self.seal(purpose, credential, &claim))
    }

    /// The token and the name for which a pass was issued, if it is still good.
    pub fn check<'a>(
        &self,
        purpose: Purpose,
        pass: &str,
        access: &'a Access,
        now: DateTime<Utc>,
    ) -> Option<(Credential<'a>, String)> {
        let (claim, seal) = pass.rsplit_once('.')?;
        let credential = access.credentials().find(|&it| is_same(&self.seal(purpose, it, claim), seal))?;
        let (expiry, name) = claim.split_once('.')?;
        let name = String::from_utf8(BASE64.decode(name).ok()?).ok()?;
        (expiry.parse::<i64>().ok()? > now.timestamp()).then_some((credential, name))
    }

    /// What each form must carry. Another site can have a browser send its cookie, but cannot learn this.
    pub fn form_token(&self, credential: &str, identity: &str) -> String {
        self.sign(["form", credential, identity])
    }

    fn seal(&self, purpose: Purpose, credential: Credential<'_>, claim: &str) -> String {
        self.sign([&format!("{purpose:?}"), credential.secret, claim])
    }

    fn sign(&self, parts: [&str; 3]) -> String {
        let mac = parts.iter().fold(self.0.clone(), |mac, part| mac.chain_update(part).chain_update([0]));
        BASE64.encode(mac.finalize().into_bytes())
    }
}

/// Hashing first keeps a secret's length from showing in the time taken.
pub fn is_same(a: &str, b: &str) -> bool {
    use sha2::Digest;
    Sha256::digest(a).ct_eq(&Sha256::digest(b)).into()
}
