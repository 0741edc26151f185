//! Tells the id of a customer's record, such as `ORD-3912`, from the ids of machines and the figures in an alert.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;

use super::clues::pattern;
use crate::analysis::redact::Redactor;

/// Words in the name of a label or field that is about the monitoring, or about where the agents run.
const INFRASTRUCTURE: &str = "aggregation alert alertname alias app application author bucket build channel client cluster \
    commit container correlation cpu dashboard datasource dedup deployment device endpoint env environment error event \
    fingerprint group host hostname image incident instance integration ip job kube link method model monitor mount \
    mountpoint namespace node org organization owner panel parent pod port priority process project prometheus region \
    release replica replicaset request responders revision rule run runbook runtime schedule server service severity sha \
    shard source span team teams tenant trace traceparent session conversation thread uid url username version volume worker \
    workspace zone";

/// Names of records. A label that has one needs no `_id`, and a bare number after one is an id.
const NOUNS: &str = "account booking customer email invoice order payment record resource sku subscription ticket user";

/// A shorter word with a digit is more often `p99` or `5xx`.
const SHORTEST_ID: usize = 4;
/// A shorter number is more often a figure.
const SHORTEST_BARE_NUMBER: usize = 6;

/// A word, perhaps after `name=`, `name:` or `#`.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:([\w.-]+)["']?[ \t]*[=:][ \t]*["']?)?(#)?(\w(?:[\w.@+-]*\w)?)"#));
static URL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w+://\S+"));
/// Amounts, times, versions and addresses.
static FIGURE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(?:v?[\d.,+-]+[a-z]{0,4}|\d{4}-\d\d-\d\d.*|p\d+(?:\.\d+)?)$"));
/// What it would hide is neither stored out of its context nor sent to a trace store.
static PRIVATE: LazyLock<Redactor> = LazyLock::new(|| Redactor::with_lazy_key(String::new));

/// What a word of an incident is taken for.
#[derive(Debug, PartialEq)]
pub(super) enum Word<'a> {
    /// Its label says that it is a record.
    Record(&'a str),
    /// It only looks like one.
    Possible(&'a str),
    /// It is no record, here or wherever else it appears.
    Machine(&'a str),
}

/// The words of `text`, which is the value of the field `name`.
pub(super) fn words<'a>(name: &str, text: &'a str) -> Vec<Word<'a>> {
    let mut found = match text.contains(|c: char| c.is_whitespace() || ",=:".contains(c)) {
        _ if is_among(name, INFRASTRUCTURE) => return vec![Word::Machine(text)],
        false if is_record_label(name) && is_key(text) => vec![Word::Record(text)],
        _ => URL.split(text).flat_map(in_prose).collect(),
    };
    if found.iter().any(|word| !matches!(word, Word::Machine(_))) {
        let redacted = PRIVATE.json(&json!({ name: text }));
        let public = redacted.as_object().and_then(|field| field.values().next()?.as_str()).unwrap_or_default();
        found.retain(|(Word::Record(word) | Word::Possible(word) | Word::Machine(word))| {
            public.contains(word) || is_email(word) && public.contains("[email:")
        });
    }
    found
}

fn in_prose(text: &str) -> impl Iterator<Item = Word<'_>> {
    let mut previous = "";
    WORD.captures_iter(text).filter_map(move |parts| {
        let (label, word) = (parts.get(1).map_or("", |label| label.as_str()), parts.get(3)?.as_str());
        let is_announced = parts.get(2).is_some() || is_record_label(std::mem::replace(&mut previous, word));
        if is_among(label, INFRASTRUCTURE) {
            return Some(Word::Machine(word));
        }
        if is_record_label(label) && is_key(word) {
            return Some(Word::Record(word));
        }
        let is_id = match word.bytes().all(|byte| byte.is_ascii_digit()) {
            true => word.len() >= if is_announced { SHORTEST_ID - 1 } else { SHORTEST_BARE_NUMBER },
            false => word.len() >= SHORTEST_ID && has_digit(word) && !FIGURE.is_match(word) || is_email(word),
        };
        is_id.then_some(Word::Possible(word))
    })
}

/// `order_id`, `orderId` and `sku`, but neither `id` nor `order_count`.
fn is_record_label(name: &str) -> bool {
    match parts(name).as_slice() {
        [.., _, last] if last == "id" || last == "ids" => true,
        [.., noun, last] if last == "number" => is_among(noun, NOUNS),
        [.., last] => is_among(last, NOUNS),
        [] => false,
    }
}

fn is_among(name: &str, list: &str) -> bool {
    parts(name).iter().any(|part| list.split(' ').any(|known| known == part))
}

/// Of a name in any case, as lower-case words.
fn parts(name: &str) -> Vec<String> {
    static PART: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Z]?[a-z]+|[A-Z]+"));
    PART.find_iter(name).map(|part| part.as_str().to_ascii_lowercase()).collect()
}

/// Kubernetes has `resource="memory"`.
fn is_key(text: &str) -> bool {
    has_digit(text) || text.contains(['/', '@'])
}

fn has_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}

fn is_email(word: &str) -> bool {
    word.split_once('@').is_some_and(|(_, domain)| domain.contains('.'))
}

#[cfg(test)]
mod tests {
    use super::Word::{Machine, Possible, Record};
    use super::*;

    #[test]
    fn finds_ids_in_prose_and_labels() {
        for (name, text, word) in [
            ("", "Customer says order ORD-3912 was refunded twice.", Possible("ORD-3912")),
            ("summary", "Complaint from ann@example.com", Possible("ann@example.com")),
            ("", "order 881 is wrong", Possible("881")),
            ("", "see #4417", Possible("4417")),
            ("tags", "oversold,order_id:881", Record("881")),
            ("orderId", "881", Record("881")),
            ("resource", "inventory/SKU-42", Record("inventory/SKU-42")),
            ("pod", "shop-7d9f-x2k", Machine("shop-7d9f-x2k")),
            ("", "host=i-0abc123 is down", Machine("i-0abc123")),
        ] {
            assert_eq!(words(name, text), [word], "{text}");
        }
    }

    #[test]
    fn figures_links_and_secrets_are_no_records() {
        for (name, text) in [
            ("", "Disk 95% full, p99 is 1500ms and 5xx over 12000 since 2026-03-02T10 in v1.42.0 on 10.0.0.12"),
            ("", "See https://wiki.example.com/runbooks/RB-1234"),
            ("resource", "memory"),
            ("order_count", "881"),
            ("password", "hunter2-x9"),
            ("", "Failed with api_key=x9f81kq0a7 on card 4539148803436467"),
        ] {
            assert_eq!(words(name, text), [], "{text}");
        }
    }
}
