//! Which names in arguments and results identify something.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::CanonicalValue;
use super::words::{squashed, words};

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
    let ids = top.chain(nested).filter(|(name, value)| is_scalar(value) && is_id(name));
    ids.map(|(name, value)| (name.as_str(), CanonicalValue::from(value)))
        .filter(|(_, id)| !given.contains(id))
        .collect()
}

fn is_scalar(value: &Value) -> bool {
    value.is_number()
        || value.as_str().is_some_and(|text| !text.is_empty() && !crate::analysis::trace::is_placeholder(text))
}
