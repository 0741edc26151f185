//! Calls that may or may not have taken effect, and the refusals that are given only once.

use std::sync::Mutex;
use std::time::Duration;

use foldhash::HashMap;
use hashlink::LruCache;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::claims::appends;
use super::{call, lock};
use crate::analysis::meaning::{Access, CanonicalValue, is_key_or_token};
use crate::analysis::trace::{Name, ToolCall};

const MAX_ENTRIES: usize = 65_536;

/// Equal for two calls that ask for the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Self {
        let mut digest = Sha256::new();
        for part in parts {
            digest.update(part.as_ref().len().to_le_bytes());
            digest.update(part);
        }
        Self(digest.finalize().into())
    }
}

/// A call that would take effect twice if it ran twice.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    /// Its tool and arguments, without the keys and tokens that a retry may draw afresh.
    pub fingerprint: Fingerprint,
    idempotency_key: Option<Fingerprint>,
    /// It sends or creates something. Two sessions may well make the same change at once, but not the same refund.
    appends: bool,
}

impl Attempt {
    pub fn of(call: &ToolCall, write: Option<&Access>) -> Self {
        let key = write.and_then(|write| write.idempotency_key.as_deref());
        let mut parts = Vec::new();
        for (name, value) in call.args.value().as_object().into_iter().flatten() {
            let canonical = CanonicalValue::from(value);
            let names_resource = write.is_some_and(|write| write.resource.has_key(&canonical.to_string()));
            let is_incidental = value == &Value::Null || is_key_or_token(name) || key == Some(&canonical);
            if names_resource || !is_incidental {
                parts.push([name.clone(), canonical.to_string()]);
            }
        }
        parts.sort_unstable();
        Self {
            fingerprint: Fingerprint::of(parts.into_iter().flatten().chain([call.tool.to_string()])),
            idempotency_key: key.map(|key| Fingerprint::of([key.to_string()])),
            appends: write.is_some_and(appends),
        }
    }

    fn shares_a_key_with(self, other: Self) -> bool {
        self.idempotency_key.is_some() && self.idempotency_key == other.idempotency_key
    }
}

/// A call that is waiting for its resources or for the server.
struct Pending {
    attempt: Attempt,
    session: Name,
    issued: i64,
}

/// Keeps a call among the pending until it is dropped.
pub(super) struct PendingGuard<'a> {
    pub retries: &'a Mutex<Retries>,
    pub fingerprint: Fingerprint,
    pub issued: i64,
}

impl Drop for PendingGuard<'_> {
    fn drop(&mut self) {
        let pending = &mut lock(self.retries).pending;
        let Some(calls) = pending.get_mut(&self.fingerprint) else { return };
        calls.retain(|call| call.issued != self.issued);
        if calls.is_empty() {
            pending.remove(&self.fingerprint);
        }
    }
}

pub(super) struct Retries {
    /// When each was sent. They count for every session, since a client that reconnects has a new one.
    unsettled: LruCache<Fingerprint, (Attempt, i64)>,
    /// The gate's capacity bounds them.
    pending: HashMap<Fingerprint, Vec<Pending>>,
    warned_at: LruCache<(Name, Fingerprint), i64>,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            unsettled: LruCache::new(MAX_ENTRIES),
            pending: HashMap::default(),
            warned_at: LruCache::new(MAX_ENTRIES),
        }
    }
}

impl Retries {
    /// Notes that the call's client does not know whether it took effect.
    pub fn mark_unsettled(&mut self, attempt: Attempt, sent: i64) {
        self.unsettled.insert(attempt.fingerprint, (attempt, sent));
    }

    /// When the unsettled call that `retry` would double was sent.
    pub fn unsettled_since(&self, retry: Attempt, window: Duration) -> Option<i64> {
        let &(first, sent) = self.unsettled.peek(&retry.fingerprint)?;
        (!first.shares_a_key_with(retry) && call::is_within(sent, window)).then_some(sent)
    }

    /// The caller must keep a [`PendingGuard`] for it.
    pub fn mark_pending(&mut self, attempt: Attempt, session: &Name, issued: i64) {
        self.pending.entry(attempt.fingerprint).or_default().push(Pending {
            attempt,
            session: session.clone(),
            issued,
        });
    }

    /// When the latest unanswered call that `retry` would double was issued.
    pub fn pending_since(&self, retry: Attempt, session: &Name) -> Option<i64> {
        let is_doubled =
            |first: &&Pending| (retry.appends || first.session == *session) && !first.attempt.shares_a_key_with(retry);
        self.pending.get(&retry.fingerprint)?.iter().filter(is_doubled).map(|first| first.issued).max()
    }

    pub fn warn(&mut self, session: &Name, about: Fingerprint) {
        self.warned_at.insert((session.clone(), about), call::now());
    }

    pub fn warned_at(&self, session: &Name, about: Fingerprint) -> Option<i64> {
        self.warned_at.peek(&(session.clone(), about)).copied()
    }

    pub fn forget_warning(&mut self, session: &Name, about: Fingerprint) {
        self.warned_at.remove(&(session.clone(), about));
    }
}
