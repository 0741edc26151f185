//! Finds what an incident names among its labels, custom details and pasted links.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use chrono::{DateTime, Utc};
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::records::{self, Word};
use super::trigger::{MAX_ID_BYTES, is_plausible};

/// The most that is kept of each sort.
pub(super) const MAX_CLUES: usize = 100;

/// How many words that only look like ids are searched for.
const MAX_POSSIBLE_RECORDS: usize = 8;

/// How far to follow JSON that was written into a string in JSON.
const MAX_DEPTH: usize = 32;

/// A name that may be a clue's, then `=` or `:`, then its value, as in logs, tags, queries and plain-text labels.
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?ix) \b ( (?:[a-z_]+\.)* (?: x-)? (?: [a-z]*[-_]? (?:trace|session|conversation|thread) [-_.\ ]? ids?
                                     | traceparent | service (?:[._]name)? | ml_app | env | environment (?:\.name)? ) )
           ["']? [\ \t]* [=:] [\ \t]* (?: "([^"\n]*)" | '([^'\n]*)' | ([\w.:@/-]*\w) )"#,
    )
});

/// Jaeger, Datadog, Phoenix and Langfuse put the id in the path, and Grafana's Explore in a query.
static TRACE_LINK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?ix) (?: /traces?/ | "query" \s*:\s* " ) ( [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12} | [0-9a-f]{15,39} ) \b"#,
    )
});

static TRACEPARENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-"));

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a built-in pattern is valid")
}

/// What an incident names, in the order in which it was found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Clues {
    /// An incident's service and its alerts' may go by different names.
    pub services: Vec<String>,
    pub environment: Option<String>,
    pub trace_ids: Vec<String>,
    pub session_ids: Vec<String>,
    pub resources: Vec<String>,
    /// Words that look like the ids of records, the title's first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub words: Vec<String>,
    /// What a label has shown to be no record.
    #[serde(skip)]
    pub(super) machines: BTreeSet<String>,
    /// It names more traces, sessions or resources than are kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_more: bool,
    /// The earliest alert or impact.
    pub began_at: Option<DateTime<Utc>>,
    /// Alerts from before this were about trouble that had been resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reopened_at: Option<DateTime<Utc>>,
}

impl Clues {
    pub fn of_service(service: &str) -> Self {
        Self { services: vec![service.to_owned()], ..Self::default() }
    }

    /// Whether anything narrower than a service is named.
    pub fn names_traces(&self) -> bool {
        !self.trace_ids.is_empty() || !self.session_ids.is_empty()
    }

    /// The likeliest of the words that may be records.
    pub fn possible_records(&self) -> Vec<String> {
        let known = [&self.services, &self.trace_ids, &self.session_ids, &self.resources];
        let is_new = |word: &&String| !known.iter().any(|clues| clues.contains(word));
        self.words.iter().filter(is_new).take(MAX_POSSIBLE_RECORDS).cloned().collect()
    }

    pub fn all_records(&self) -> Vec<String> {
        [self.resources.clone(), self.possible_records()].concat()
    }

    /// Takes note of a time at which the trouble had already begun.
    pub fn began_by(&mut self, time: DateTime<Utc>) {
        let time = time.max(self.reopened_at.unwrap_or(time));
        if is_plausible(&time) && self.began_at.is_none_or(|earliest| time < earliest) {
            self.began_at = Some(time);
        }
    }

    /// Adds whatever can be recognised in details of any shape.
    pub fn scan(&mut self, details: &Value) {
        self.scan_field("", details);
    }

    /// Like [`Clues::scan`], for a value whose meaning is known although its sender calls it something else.
    pub(super) fn scan_field(&mut self, name: &str, value: &Value) {
        self.walk(name, value, MAX_DEPTH);
    }

    pub(super) fn scan_text(&mut self, text: &str) {
        self.scan_labels(text);
        self.take_words("", text);
    }

    /// Its words are likelier than any others to be the incident's record.
    pub(super) fn scan_title(&mut self, title: &str) {
        let others = std::mem::take(&mut self.words);
        self.scan_text(title);
        for word in others {
            add(&mut self.words, &word);
        }
    }

    fn scan_labels(&mut self, text: &str) {
        let text = percent_decode_str(text).decode_utf8_lossy();
        for label in LABEL.captures_iter(&text) {
            let mut parts = label.iter().skip(1).flatten().map(|part| part.as_str());
            if let (Some(name), Some(value)) = (parts.next(), parts.next()) {
                self.take(name, value);
            }
        }
        for link in TRACE_LINK.captures_iter(&text) {
            self.has_more |= !add(&mut self.trace_ids, &link[1]);
        }
    }

    fn walk(&mut self, name: &str, value: &Value, depth_left: usize) {
        let Some(depth_left) = depth_left.checked_sub(1) else { return };
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, value)| self.walk(name, value, depth_left)),
            Value::Array(items) => items.iter().for_each(|item| self.walk(name, item, depth_left)),
            Value::Number(number) => {
                self.take(name, &number.to_string());
                self.take_words(name, &number.to_string());
            }
            Value::String(text) => match serde_json::from_str(text) {
                Ok(inner @ (Value::Object(_) | Value::Array(_))) => self.walk(name, &inner, depth_left),
                _ => {
                    self.take(name, text);
                    self.scan_labels(text);
                    self.take_words(name, text.trim());
                }
            },
            Value::Bool(_) | Value::Null => {}
        }
    }

    fn take(&mut self, name: &str, value: &str) {
        let name = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let value = value.trim();
        if is_placeholder(value) {
            return;
        }
        let is_id_of = |noun: &str| name.trim_end_matches('s').strip_suffix("id").is_some_and(|n| n.ends_with(noun));
        let listed = Vec::from_iter(value.split(',').map(str::trim));
        let (clues, values) = match name.as_str() {
            "service" | "services" | "servicename" | "mlapp" => (&mut self.services, vec![value]),
            "env" | "environment" | "deploymentenvironment" | "deploymentenvironmentname" => {
                self.environment.get_or_insert_with(|| value.to_owned());
                return;
            }
            "startsat" | "startedat" => return value.parse().into_iter().for_each(|time| self.began_by(time)),
            "traceparent" => {
                let id = TRACEPARENT.captures(value).and_then(|ids| ids.get(1));
                (&mut self.trace_ids, Vec::from_iter(id.map(|id| id.as_str())))
            }
            _ if is_id_of("trace") => (&mut self.trace_ids, listed.into_iter().filter(|id| is_trace_id(id)).collect()),
            _ if ["session", "conversation", "thread"].into_iter().any(is_id_of) => (&mut self.session_ids, listed),
            _ => return,
        };
        for value in values {
            self.has_more |= !add(clues, value);
        }
    }

    fn take_words(&mut self, name: &str, text: &str) {
        for word in records::words(name, text) {
            match word {
                Word::Machine(word) => {
                    self.words.retain(|known| known != word);
                    self.machines.insert(word.to_owned());
                }
                Word::Record(word) | Word::Possible(word) if is_placeholder(word) => {}
                Word::Record(word) => self.has_more |= !add(&mut self.resources, word),
                Word::Possible(word) if self.machines.contains(word) => {}
                Word::Possible(word) => _ = add(&mut self.words, word),
            }
        }
    }
}

/// Returns false if there was no room for it.
pub(super) fn add(clues: &mut Vec<String>, clue: &str) -> bool {
    if clue.is_empty() || clues.iter().any(|known| known == clue) {
        return true;
    }
    let has_room = clues.len() < MAX_CLUES;
    if has_room {
        clues.push(clue.to_owned());
    }
    has_room
}

/// What an alert template leaves where it had nothing to put.
pub(super) fn is_blank(value: &str) -> bool {
    ["", "-", "null", "none", "undefined", "n/a", "unknown", "<no value>", "[no value]"]
        .iter()
        .any(|v| value.eq_ignore_ascii_case(v))
        || value.starts_with('$')
}

/// A blank, or what is too odd to be a name.
fn is_placeholder(value: &str) -> bool {
    is_blank(value) || value.starts_with('{') || value.len() > MAX_ID_BYTES || value.contains(char::is_control)
}

/// Hex, decimal or a UUID. All zeros means that no trace was being recorded.
fn is_trace_id(id: &str) -> bool {
    id.len() >= 8 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-') && id.contains(|c| c != '0' && c != '-')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ID: &str = "a3c95e1f7b2048d6b1e0f4c87d29a653";

    fn scan(details: Value) -> Clues {
        let mut clues = Clues::default();
        clues.scan(&details);
        clues
    }

    #[test]
    fn finds_a_trace_id_however_it_is_written() {
        for details in [
            json!({ "trace_id": ID }),
            json!({ "traceID": ID }),
            json!({ "Trace Id": ID }),
            json!({ "labels": { "dd.trace_id": ID } }),
            json!({ "trace_ids": [ID, ID] }),
            json!({ "traceparent": format!("00-{ID}-00f067aa0ba902b7-01") }),
            json!({ "firing": json!([{ "labels": { "traceId": ID } }]).to_string() }),
            json!({ "firing": format!("Labels:\n - alertname = Oversold\n - trace_id = {ID}\n") }),
            json!({ "tags": ["team:shop", format!("trace_id:{ID}")] }),
            json!(format!("Oversold. Trace ID: {ID}.")),
            json!(format!("see https://jaeger.example.com/trace/{ID}?uiFind=x")),
            json!(format!("https://app.datadoghq.com/llm/traces/trace/{ID}")),
            json!(format!("https://smith.example.com/o/1/projects/p/2?peek=3&trace_id={ID}")),
            json!(format!("https://grafana.example.com/a/explore?from=now-1h&traceId={ID}")),
            json!(format!("https://grafana.example.com/explore?panes=%7B%22query%22%3A%22{ID}%22%7D")),
        ] {
            assert_eq!(scan(details.clone()).trace_ids, [ID], "{details}");
        }
    }

    #[test]
    fn finds_sessions_services_environments_and_the_earliest_start() {
        let clues = scan(json!({
            "alerts": [{ "startsAt": "2026-03-02T10:05:00Z" }, { "startsAt": "2026-03-02T10:01:00Z" }],
            "started_at": "0001-01-01T00:00:00Z",
            "gen_ai.conversation.id": "conv-7",
            "message": r#"failed service.name="Checkout API" env=prod sessionId=a1"#,
        }));
        assert_eq!(clues.session_ids, ["conv-7", "a1"]);
        assert_eq!(clues.services, ["Checkout API"]);
        assert_eq!(clues.environment.as_deref(), Some("prod"));
        assert_eq!(clues.began_at, "2026-03-02T10:01:00Z".parse().ok());
    }

    #[test]
    fn passes_over_placeholders_and_look_alikes() {
        let details = json!({
            "trace_id": "00000000000000000000000000000000",
            "traceId": "see the runbook",
            "session_id": "<no value>",
            "service": "$TAGS[service]",
            "environment": "undefined",
            "stack_trace": "at main",
            "commit": ID,
            "note": "the webservice: down",
        });
        assert_eq!(Clues { machines: BTreeSet::new(), ..scan(details) }, Clues::default());
    }

    #[test]
    fn keeps_no_more_than_its_limit() {
        let ids: Vec<_> = (1..=1000).map(|n| format!("{n:032x}")).collect();
        let clues = scan(json!({ "trace_ids": ids }));
        assert_eq!((clues.trace_ids.len(), clues.has_more), (MAX_CLUES, true));
    }

    #[test]
    fn the_titles_record_is_likeliest_and_a_pod_is_none_even_in_prose() {
        let mut clues = scan(json!({ "note": "Like ORD-1111, on shop-7d9f", "pod": "shop-7d9f", "customer_id": 77 }));
        clues.scan_title("ORD-3912 was refunded twice by shop-7d9f");
        assert_eq!(clues.all_records(), ["77", "ORD-3912", "ORD-1111"]);
    }

    #[test]
    fn a_reopened_incident_began_when_it_was_reopened() {
        let reopened_at = "2026-03-02T10:00:00Z".parse().ok();
        let mut clues = Clues { reopened_at, ..Clues::default() };
        clues.scan(&json!({ "startsAt": "2026-02-01T10:00:00Z" }));
        assert_eq!(clues.began_at, reopened_at);
    }
}
