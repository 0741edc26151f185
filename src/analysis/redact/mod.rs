//! Redaction: secrets and personal data become pseudonyms such as `[email:3f2a9c1e5b2d]`.
//!
//! A value is private by its shape, or by the name or path under which some call had it. Either way it is replaced
//! wherever it appears, and always before any text is cut: half a card number has no shape.

mod assignments;
mod commands;
mod known;
mod mask;
mod names;
mod numbers;
mod rules;
mod shapes;
mod stored;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use hmac::{Hmac, KeyInit, Mac};
use regex::Regex;
use serde_json::Value;
use sha2::Sha256;

pub(crate) use self::mask::HistoryMask;
pub(crate) use self::rules::{FieldPath, Pattern};
pub(crate) use self::stored::SpanRedactor;

static PSEUDONYM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\[(?:secret:[0-9a-f]{4}|(?:card|email|phone|iban|ssn|pii):[0-9a-f]{12})\]").expect("it is valid")
});

/// A pseudonym, or its stand-in. Each has a label and a hash.
static REPLACED: LazyLock<Regex> = LazyLock::new(|| {
    let stand_in = r"redacted_(?:(?:secret|card|phone|iban|ssn|pii)_[0-9a-f]{12}|email_[0-9a-f]{12}@redacted\.invalid)";
    Regex::new(&format!("{}|{stand_in}", PSEUDONYM.as_str())).expect("it is valid")
});

/// The label and the hash of a pseudonym or a stand-in.
fn parts_of(replaced: &str) -> (&str, &str) {
    let mut words = replaced.trim_start_matches("redacted").split(|c: char| !c.is_alphanumeric()).skip(1);
    (words.next().unwrap_or_default(), words.next().unwrap_or_default())
}

/// The hash of the first pseudonym or stand-in in a text.
pub(crate) fn hash_in(text: &str) -> Option<&str> {
    REPLACED.find(text).map(|found| parts_of(found.as_str()).1)
}

/// Whether redaction has replaced part of this text.
pub(crate) fn has_pseudonym(text: &str) -> bool {
    PSEUDONYM.is_match(text)
}

/// Hides what is private. It is given whole texts, since what has been cut can no longer be recognised.
pub(crate) trait Mask {
    /// The name of a session, trace or agent, which comes out the same in every finding.
    fn name<'t>(&self, name: &'t str) -> Cow<'t, str>;
    fn text<'t>(&self, text: &'t str) -> Cow<'t, str>;
    fn json(&self, value: &Value) -> Value;
}

/// Hides nothing.
pub(crate) struct Unmasked;

impl Mask for Unmasked {
    fn name<'t>(&self, name: &'t str) -> Cow<'t, str> {
        name.into()
    }

    fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        text.into()
    }

    fn json(&self, value: &Value) -> Value {
        value.clone()
    }
}

/// What a private value is. Where two sorts cover the same text, the earlier names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    Secret,
    Card,
    Email,
    Phone,
    Iban,
    Ssn,
    Personal,
    /// A person's name or postal address.
    Contact,
}

impl Category {
    fn label(self) -> &'static str {
        match self {
            Self::Secret => "secret",
            Self::Card => "card",
            Self::Email => "email",
            Self::Phone => "phone",
            Self::Iban => "iban",
            Self::Ssn => "ssn",
            Self::Personal | Self::Contact => "pii",
        }
    }
}

/// Enough to tell two passwords apart, and too little to find one from, even with the key. A stand-in has the whole
/// digest, since the rules would take two tokens with one hash for one record.
const SECRET_DIGITS: usize = 4;

pub(crate) type Digest = [u8; 6];

/// A private part of a text.
type Span = (Range<usize>, Category);

type Hasher = Arc<LazyLock<Hmac<Sha256>, Box<dyn FnOnce() -> Hmac<Sha256> + Send>>>;

/// A key, and the operator's own rules. Clones are cheap.
#[derive(Clone)]
pub struct Redactor {
    hasher: Hasher,
    patterns: Arc<[Pattern]>,
    paths: Arc<[FieldPath]>,
    keeps_contacts: bool,
    writes_stand_ins: bool,
}

impl Redactor {
    pub(crate) fn new(key: &str, patterns: &[Pattern], paths: &[FieldPath]) -> Self {
        let key = key.to_owned();
        Self { patterns: patterns.into(), paths: paths.into(), ..Self::with_lazy_key(|| key) }
    }

    /// With the built-in rules alone. `key` is called when the first value is replaced.
    pub(crate) fn with_lazy_key(key: impl FnOnce() -> String + Send + 'static) -> Self {
        Self {
            hasher: hasher(key),
            patterns: Arc::default(),
            paths: Arc::default(),
            keeps_contacts: false,
            writes_stand_ins: false,
        }
    }

    /// Leaves names, addresses and phone numbers, by which the reader knows which record to repair.
    #[must_use]
    pub(crate) fn keeping_contacts(self) -> Self {
        Self { keeps_contacts: true, ..self }
    }

    /// Writes `redacted_pii_3f2a9c1e5b2d` for `[pii:3f2a9c1e5b2d]`, in text that the rules are still to read. A bare word
    /// leaves YAML, SQL and a command line as they were, and an address stays one. Any other redactor writes it back.
    #[must_use]
    pub(crate) fn with_stand_ins(self) -> Self {
        Self { writes_stand_ins: true, ..self }
    }

    /// A name as the built-in trace store spells it, whether it is given raw or redacted.
    pub(crate) fn as_stored(&self, name: &str) -> String {
        self.clone().with_stand_ins().text(name).into_owned()
    }

    /// Redacts, by shape alone, text that is not from a tool call. Doing so twice changes nothing more.
    pub(crate) fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.replace(text, |_| Vec::new())
    }

    /// Like [`Self::text`] for every key and value, and it also replaces the values of fields with private names.
    pub(crate) fn json(&self, value: &Value) -> Value {
        HistoryMask::of_document(self, value).json(value)
    }

    /// Replaces what has a private shape, and what `find_more` finds.
    fn replace<'t>(&self, text: &'t str, find_more: impl Fn(&str) -> Vec<Span>) -> Cow<'t, str> {
        let (mut redacted, mut copied, mut start) = (String::new(), 0, 0);
        for kept in REPLACED.find_iter(text).map(|found| found.range()).chain(std::iter::once(text.len()..text.len())) {
            let part = &text[start..kept.start];
            let mut spans = shapes::find(part);
            spans.extend(self.patterns.iter().flat_map(|pattern| pattern.find(part)));
            spans.extend(find_more(part));
            spans.retain(|(_, category)| {
                !(self.keeps_contacts && matches!(category, Category::Email | Category::Phone | Category::Contact))
            });
            for (range, category) in merged(spans) {
                redacted.push_str(&text[copied..start + range.start]);
                copied = start + range.end;
                redacted.push_str(&self.pseudonym(&part[range], category));
            }
            let (label, hash) = parts_of(&text[kept.clone()]);
            if !kept.is_empty() && text[kept.start..].starts_with('[') == self.writes_stand_ins {
                redacted.extend([&text[copied..kept.start], &self.spelled(label, hash)]);
                copied = kept.end;
            }
            start = kept.end;
        }
        if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(redacted + &text[copied..]) }
    }

    fn pseudonym(&self, value: &str, category: Category) -> String {
        self.spelled(category.label(), &hex::encode(self.digest(value)))
    }

    fn spelled(&self, label: &str, hash: &str) -> String {
        match (self.writes_stand_ins && hash.len() > SECRET_DIGITS, label) {
            (false, "secret") => format!("[secret:{}]", &hash[..SECRET_DIGITS]),
            (false, _) => format!("[{label}:{hash}]"),
            (true, "email") => format!("redacted_email_{hash}@redacted.invalid"),
            (true, _) => format!("redacted_{label}_{hash}"),
        }
    }

    /// The hash that a pseudonym of `value` shows, or the start of.
    pub(crate) fn digest(&self, value: &str) -> Digest {
        let hash = Hmac::clone(&self.hasher).chain_update(value).finalize().into_bytes();
        std::array::from_fn(|place| hash[place])
    }
}

fn hasher(key: impl FnOnce() -> String + Send + 'static) -> Hasher {
    let keyed = || Hmac::new_from_slice(key().as_bytes()).expect("HMAC takes a key of any length");
    Arc::new(LazyLock::new(Box::new(keyed)))
}

impl fmt::Debug for Redactor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Redactor").finish_non_exhaustive()
    }
}

/// In order, with those that overlap made one, so that no part of either is left.
fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|(range, _)| !range.is_empty());
    spans.sort_by_key(|(range, _)| range.start);
    spans.dedup_by(|(next, next_category), (range, category)| {
        let overlaps = next.start < range.end;
        if overlaps {
            (range.end, *category) = (range.end.max(next.end), (*category).min(*next_category));
        }
        overlaps
    });
    spans
}
