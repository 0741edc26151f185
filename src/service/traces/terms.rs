//! What a span is found by: its session, its service, and the values in its arguments that could name a record.
//!
//! A term is the hash that a pseudonym shows, so the index holds no text, and a private value finds its pseudonym.

use crate::analysis::crossing::each_candidate;
use crate::analysis::redact::{Digest, Redactor, hash_in};
use crate::analysis::trace::text::{is_name_character, rarest};
use crate::analysis::trace::{StoredSpan, ToolCall};

#[derive(Clone)]
pub struct Terms(Redactor);

impl Terms {
    /// Every tool call has it, so it orders them all by time.
    pub const ANY_CALL: i64 = -1;

    pub fn new(redactor: Option<&Redactor>) -> Self {
        Self(redactor.cloned().unwrap_or_else(|| Redactor::new("", &[], &[])))
    }

    pub fn of_span(&self, span: &StoredSpan) -> Vec<i64> {
        let mut terms = Vec::from_iter(span.session().map(|session| self.of_session(session)));
        if span.tool().is_some() {
            terms.extend([Self::ANY_CALL, self.of_service(span.service().unwrap_or_default())]);
        }
        for call in span.calls() {
            each_candidate(&call, |_, candidate| {
                let name = name_in(candidate.text);
                // An incident may say 3912 for ORD-3912.
                let part = rarest(name.split(|c: char| !c.is_alphanumeric())).filter(|_| candidate.looks_like_id);
                terms.extend([name].into_iter().chain(part.filter(|part| *part != name)).map(|it| self.of_word(it)));
            });
        }
        terms
    }

    /// Those by which the other calls on the same records are found.
    pub fn of_arguments(&self, call: &ToolCall) -> Vec<i64> {
        let mut terms = Vec::new();
        each_candidate(call, |_, candidate| terms.push(self.of_key(candidate.text)));
        terms
    }

    pub fn of_key(&self, key: &str) -> i64 {
        self.of_word(name_in(key))
    }

    pub fn of_session(&self, session: &str) -> i64 {
        number(self.0.digest(&format!("session {session}")))
    }

    pub fn of_service(&self, service: &str) -> i64 {
        number(self.0.digest(&format!("service {service}")))
    }

    fn of_word(&self, word: &str) -> i64 {
        let mut digest = Digest::default();
        if hash_in(word).is_none_or(|hash| hex::decode_to_slice(hash, &mut digest).is_err()) {
            digest = self.0.digest(word);
        }
        number(digest)
    }
}

fn number(digest: Digest) -> i64 {
    digest.into_iter().fold(0, |term, byte| term << 8 | i64::from(byte))
}

/// Of a path, a URL or a phrase, the part that says most.
fn name_in(text: &str) -> &str {
    rarest(text.split(|c| !is_name_character(c)).map(|name| name.trim_matches(['.', '-']))).unwrap_or(text)
}
