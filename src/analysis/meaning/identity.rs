//! Which names in arguments and results identify something.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::CanonicalValue;
use super::guess::is_version;
use super::refusal::MAX_REPORT_FIELDS;
use super::words::{Words, squashed, words};

/// An argument by which a server recognises a repeated request.
pub(super) fn is_idempotency_key(name: &str) -> bool {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        let whole = [
            "(request|idem|retry)_(key|token)",
            "client_(token|request_token|(request|msg|message)_id)",
            "request_id|replay_key|nonce",
        ];
        let whole = whole.join("|").replace('_', "[^[:alnum:]]*");
        Regex::new(&format!("(?i)idempoten|dedup|^[^[:alnum:]]*({whole})$")).expect("the pattern is valid")
    });
    NAMES.is_match(name)
}

/// An argument that may differ between two requests for the same thing.
pub(crate) fn is_key_or_token(name: &str) -> bool {
    let is_credential = ["authtoken", "accesstoken", "apitoken", "apikey", "csrftoken", "sessiontoken", "token"];
    is_idempotency_key(name) || is_credential.contains(&squashed(name).as_str())
}

/// The ids that a server made for the effect of a call, by name. Ids that the call passed in are not among them.
pub(crate) fn result_ids<'v>(result: &'v Value, args: &Value) -> Vec<(&'v str, CanonicalValue)> {
    const LAST_WORDS: [&str; 9] = ["id", "uuid", "sid", "ts", "number", "confirmation", "reference", "ref", "receipt"];
    const NOT_OF_THE_EFFECT: [&str; 7] = ["request", "trace", "span", "correlation", "session", "call", "attempt"];
    let is_id = |name: &str| {
        let words = words(name);
        words.last().is_some_and(|last| LAST_WORDS.contains(&last.as_str()))
            && !words.iter().any(|word| NOT_OF_THE_EFFECT.contains(&word.as_str()))
    };
    let given: Vec<CanonicalValue> = args
        .as_object()
        .into_iter()
        .flat_map(|args| args.values())
        .filter(|value| is_scalar(value))
        .map(CanonicalValue::from)
        .collect();
    let top = result.as_object().into_iter().flatten();
    let nested = top.clone().filter_map(|(_, value)| value.as_object()).flatten();
    let fields = top.clone().chain(nested).filter(|(_, value)| is_scalar(value));
    let new =
        fields.map(|(name, value)| (name.as_str(), CanonicalValue::from(value))).filter(|(_, id)| !given.contains(id));
    let (named, rest): (Vec<_>, Vec<_>) = new.partition(|(name, _)| is_id(name));
    if !named.is_empty() || top.count() > MAX_REPORT_FIELDS {
        return named;
    }
    // A receipt in another language.
    let is_of_the_call =
        |name: &str| is_version(name) || words(name).iter().any(|word| NOT_OF_THE_EFFECT.contains(&word.as_str()));
    rest.into_iter()
        .filter(|(name, id)| !is_of_the_call(name) && matches!(id, CanonicalValue::Text(text) if is_generated(text)))
        .collect()
}

/// It has letters and digits, and is no time, address or sentence.
pub(crate) fn is_generated(text: &str) -> bool {
    text.contains(char::is_alphabetic)
        && text.contains(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_alphanumeric() || "-_/#".contains(c))
}

fn is_scalar(value: &Value) -> bool {
    value.is_number()
        || value.as_str().is_some_and(|text| !text.is_empty() && !crate::analysis::trace::is_placeholder(text))
}

/// A field that says when or by whom a record was last changed, and that every write may overwrite.
pub(crate) fn is_bookkeeping(name: &str) -> bool {
    let words = words(name);
    words.len() > 1 && Words("updated modified changed edited touched").has_any(&words)
}
