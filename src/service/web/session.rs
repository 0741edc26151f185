//! Proof of having signed in. It is signed, so that any replica can check it, and only its revocation is stored.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use chrono::{DateTime, TimeDelta, Utc};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::service::config::{Access, Credential};

/// One shift.
pub const LIFETIME: TimeDelta = TimeDelta::hours(12);

/// What a pass is good for. One cannot stand in for the other.
#[derive(Clone, Copy, Debug)]
pub enum PassPurpose {
    Cookie,
    /// A link in the terminal, which is exchanged for a cookie.
    Link,
}

/// A pass that is genuine and has not expired.
pub struct Pass<'a> {
    pub credential: Credential<'a>,
    pub name: String,
    pub session: Session,
}

/// One sign-in.
pub struct Session {
    pub id: String,
    pub expires_at: DateTime<Utc>,
}

/// Signs with a key that is kept in the database.
pub struct SessionSigner(Hmac<Sha256>);

impl SessionSigner {
    pub fn new(key: &str) -> Self {
        Self(Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length"))
    }

    /// The token is part of what is signed, so changing it signs everybody out.
    pub fn issue(&self, purpose: PassPurpose, credential: Credential<'_>, name: &str, now: DateTime<Utc>) -> String {
        let claim = format!("{}.{}.{}", (now + LIFETIME).timestamp(), Uuid::new_v4().simple(), BASE64.encode(name));
        format!("{claim}.{}", self.seal(purpose, credential, &claim))
    }

    pub fn check<'a>(
        &self,
        purpose: PassPurpose,
        pass: &str,
        access: &'a Access,
        now: DateTime<Utc>,
    ) -> Option<Pass<'a>> {
        let (claim, seal) = pass.rsplit_once('.')?;
        let credential = access.credentials().find(|&it| is_same(&self.seal(purpose, it, claim), seal))?;
        let [expiry, id, name] = claim.split('.').collect::<Vec<_>>()[..] else { return None };
        let expires_at = DateTime::from_timestamp(expiry.parse().ok()?, 0)?;
        let name = String::from_utf8(BASE64.decode(name).ok()?).ok()?;
        (expires_at > now).then(|| Pass { credential, name, session: Session { id: id.to_owned(), expires_at } })
    }

    /// What each form must carry. Another site can have a browser send its cookie, but cannot learn this.
    pub fn form_token(&self, credential: &str, identity: &str) -> String {
        self.sign(["form", credential, identity])
    }

    fn seal(&self, purpose: PassPurpose, credential: Credential<'_>, claim: &str) -> String {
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
