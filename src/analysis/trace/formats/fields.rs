//! The names that flat records give their fields: one table for calls, changes and spans, in JSON or in columns.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashMap;
use serde_json::Value;

use super::record::Record;
use crate::analysis::trace::ProblemKind;
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::json::{self, Raw};
use crate::analysis::trace::text::excerpt;
use crate::analysis::trace::time::Unit;

/// No name in the table is longer, however it is spaced.
const MAX_NAME_BYTES: usize = 64;
/// How deep a column such as `args.order.id` may reach.
const MAX_PART_LEVELS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Tool,
    Name,
    Args,
    Result,
    Error,
    Status,
    StatusMessage,
    Succeeded,
    Failed,
    ExitCode,
    /// Which moment of a call the line is about.
    Event,
    Start,
    Time,
    End,
    Duration,
    Session,
    Agent,
    Turn,
    Plan,
    Id,
    Parent,
    TraceId,
    SpanId,
    ParentSpanId,
    SpanContext,
    Service,
    Version,
    Host,
    Cwd,
    Environment,
    Attributes,
    Cut,
    EvidenceFor,
    Resource,
    Actor,
    Value,
    /// The text of a log's record.
    Message,
    /// The structure that a log's record or a search result wraps.
    Content,
}

/// Each field's names, the preferred first. They match in any case, with any spacing or punctuation.
///
/// A name with two usual meanings is left out: a `turn_id` may span many of a model's answers, and a call's `parent_id`
/// may be the call before it.
const NAMES: [(Field, &str); 38] = [
    (Field::Tool, "tool tool_name function_name function gen_ai.tool.name"),
    (Field::Name, "name span_name"),
    (
        Field::Args,
        "args arguments tool_args tool_arguments tool_input params parameters input inputs kwargs
         function_arguments function_args gen_ai.tool.call.arguments",
    ),
    (
        Field::Result,
        "result tool_result tool_output tool_response output outputs response return_value gen_ai.tool.call.result",
    ),
    (Field::Error, "error_message error_msg error_text error err exception error_type error_code"),
    (Field::Status, "status status_code outcome http_status"),
    (Field::StatusMessage, "status_message"),
    (Field::Succeeded, "success succeeded successful is_success ok"),
    (Field::Failed, "is_error has_error failed errored"),
    (Field::ExitCode, "exit_code exit_status return_code rc"),
    (Field::Event, "event event_type event_name hook_event_name phase type"),
    (
        Field::Start,
        "start start_time started_at started start_timestamp start_ts start_date begin start_time_unix_nano",
    ),
    (Field::Time, "timestamp time ts datetime changed_at updated_at created_at asctime date"),
    (
        Field::End,
        "end end_time ended_at ended end_timestamp end_ts end_date finished_at completed_at end_time_unix_nano",
    ),
    (Field::Duration, "duration latency elapsed"),
    (Field::Session, "session session_id conversation_id conversation chat_id gen_ai.conversation.id thread_id"),
    (Field::Agent, "agent agent_name agent_id gen_ai.agent.name"),
    (Field::Turn, "turn"),
    (Field::Plan, "plan"),
    (Field::Id, "id call_id tool_call_id tool_use_id gen_ai.tool.call.id"),
    (Field::Parent, "parent"),
    (Field::TraceId, "trace_id context.trace_id"),
    (Field::SpanId, "span_id context.span_id"),
    (Field::ParentSpanId, "parent_span_id parent_id"),
    (Field::SpanContext, "context span_context"),
    (Field::Service, "service service_name"),
    (Field::Version, "service_version app_version"),
    (Field::Host, "host hostname"),
    (Field::Cwd, "cwd"),
    (Field::Environment, "environment env"),
    (Field::Attributes, "attributes span_attributes tags"),
    (Field::Cut, "cut"),
    (Field::EvidenceFor, "evidence_for"),
    (Field::Resource, "resource resource_name resource_attributes"),
    (Field::Actor, "actor changed_by user"),
    (Field::Value, "value new_value"),
    (Field::Message, "message msg log line text_payload body raw"),
    (
        Field::Content,
        "json_payload source hits events log_events entries logs records rows record fields extra call tool_call",
    ),
];

/// What the other names of a field start or end with.
fn hints(field: Field) -> &'static [&'static str] {
    match field {
        Field::Args => &["arg", "args", "param", "params", "input", "request", "payload"],
        Field::Result => &["result", "output", "response", "return", "reply"],
        Field::Error => &["error", "exception", "fail", "failure", "failed", "success", "status", "state"],
        Field::Start => &["start", "begin", "time", "timestamp", "date", "when"],
        Field::End => &["end", "finish", "stop", "duration", "elapsed", "latency", "took"],
        Field::Session => {
            &["sess", "session", "conv", "thread", "chat", "trace", "run", "user", "worker", "client", "actor", "id"]
        }
        Field::Value => &["new", "value", "after"],
        _ => &[],
    }
}

fn is_hinted(squashed: &str, field: Field) -> bool {
    hints(field).iter().any(|hint| squashed.starts_with(hint) || squashed.ends_with(hint))
}

#[derive(Clone, Copy)]
struct Meaning {
    field: Field,
    /// Of two names of one field, the lower wins.
    rank: u8,
    /// Set if the name ends in one, as `duration_ms` does.
    unit: Option<Unit>,
}

/// Each name as the table spells it and squashed, so that the usual spellings take one lookup.
static MEANINGS: LazyLock<HashMap<String, Meaning>> = LazyLock::new(|| {
    let mut meanings = HashMap::default();
    for (field, names) in NAMES {
        for (rank, name) in (0..).zip(names.split_whitespace()) {
            let meaning = Meaning { field, rank, unit: None };
            meanings.extend([(name.to_owned(), meaning), (squashed(name), meaning)]);
            if matches!(field, Field::Start | Field::Time | Field::End | Field::Duration) {
                for (suffix, unit) in Unit::NAMES {
                    meanings.insert(squashed(name) + suffix, Meaning { unit: Some(unit), ..meaning });
                }
            }
        }
    }
    meanings
});

pub(super) fn squashed(name: &str) -> String {
    let mut squashed = name.to_ascii_lowercase();
    squashed.retain(char::is_alphanumeric);
    squashed
}

fn meaning(name: &str) -> Option<Meaning> {
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    MEANINGS.get(name).or_else(|| MEANINGS.get(&squashed(name))).copied()
}

impl Field {
    pub(super) fn named(name: &str) -> Option<Self> {
        meaning(name).map(|meaning| meaning.field)
    }

    /// The field that a flattened column is a part of, and the part's path: `args.sku` is a part of the arguments.
    pub(super) fn of_part(name: &str) -> Option<(Self, &str)> {
        let (whole, path) = name.split_once('.')?;
        Self::named(whole).filter(|field| matches!(field, Self::Args | Self::Result)).map(|field| (field, path))
    }

    fn preferred_name(self) -> &'static str {
        let names = NAMES.iter().find(|(field, _)| *field == self).map_or("", |(_, names)| names);
        if self == Self::Error { "error" } else { names.split(' ').next().unwrap_or_default() }
    }
}

/// One field of a record.
#[derive(Clone, Copy)]
pub(super) struct Entry<'r, 'a> {
    /// As the record spells it.
    pub(super) name: &'r str,
    pub(super) value: Raw<'a>,
    pub(super) unit: Option<Unit>,
}

/// A record's fields by their meaning.
pub(super) struct Fields<'r, 'a> {
    record: &'r Record<'a>,
    /// For each field, its place in the record.
    places: [Option<(u32, Meaning)>; NAMES.len()],
    /// The fields that hold something under a name that the table lacks.
    unknown: Vec<(&'r str, Raw<'a>)>,
    /// Some field is there under two names.
    has_synonyms: bool,
}

impl<'r, 'a> Fields<'r, 'a> {
    pub(super) fn of(record: &'r Record<'a>) -> Self {
        let mut fields = Self { record, places: [None; NAMES.len()], unknown: Vec::new(), has_synonyms: false };
        for (place, (name, value)) in (0..).zip(&record.fields) {
            let Some(mut meaning) = meaning(name) else {
                if !value.is_blank() {
                    fields.unknown.push((name, *value));
                }
                continue;
            };
            if value.is_blank() {
                meaning.rank = u8::MAX;
            } else if matches!(value.get(), "[]" | "{}") {
                meaning.rank = u8::MAX - 1;
            }
            let best = &mut fields.places[meaning.field as usize];
            fields.has_synonyms |= best.is_some();
            if best.is_none_or(|(_, best)| meaning.rank < best.rank) {
                *best = Some((place, meaning));
            }
        }
        fields
    }

    /// Whether the field is there, even if null.
    pub(super) fn has(&self, field: Field) -> bool {
        self.places[field as usize].is_some()
    }

    /// The field, unless it is null or empty.
    pub(super) fn entry(&self, field: Field) -> Option<Entry<'r, 'a>> {
        let (place, meaning) = self.places[field as usize]?;
        let (name, value) = &self.record.fields[place as usize];
        (!value.is_blank()).then_some(Entry { name, value: *value, unit: meaning.unit })
    }

    /// The field under each of its names that is not null or empty, the preferred first.
    pub(super) fn entries(&self, field: Field) -> impl Iterator<Item = Entry<'r, 'a>> {
        let best = self.entry(field);
        let all = if best.is_some() && self.has_synonyms { &self.record.fields[..] } else { &[] };
        let others = all.iter().filter_map(move |(name, value)| {
            let meaning = meaning(name).filter(|meaning| meaning.field == field)?;
            (!value.is_blank() && best?.name != name).then_some(Entry { name, value: *value, unit: meaning.unit })
        });
        best.into_iter().chain(others)
    }

    /// The fields that are no part of a call: unknown ones, and those that hold whatever else was logged.
    pub(super) fn extras(&self) -> impl Iterator<Item = (&'r str, Raw<'a>)> {
        let holders = [Field::Actor, Field::Attributes, Field::SpanContext, Field::Content, Field::Event];
        let holders = holders.into_iter().flat_map(|field| self.entries(field)).map(|entry| (entry.name, entry.value));
        self.unknown.iter().copied().filter(|(name, _)| Field::of_part(name).is_none()).chain(holders)
    }

    pub(super) fn raw(&self, field: Field) -> Option<Raw<'a>> {
        self.entry(field).map(|entry| entry.value)
    }

    pub(super) fn text(&self, field: Field) -> Option<Cow<'a, str>> {
        self.raw(field)?.text()
    }

    pub(super) fn required(&self, field: Field) -> Result<Cow<'a, str>, String> {
        self.text(field).ok_or_else(|| format!("\"{}\" is missing or is not text", field.preferred_name()))
    }

    /// The field's value, or the object that its flattened columns make; null if there is neither.
    pub(super) fn value(&self, field: Field) -> Result<Value, String> {
        let decode = |name: &str, raw: Raw| match raw.value() {
            Some(value) => Ok(value),
            None if raw.is_structure() => Err(format!("\"{name}\" is nested more than {} deep", json::MAX_DEPTH)),
            // Python's NaN and Infinity.
            None => Ok(Value::Null),
        };
        if let Some((place, _)) = self.places[field as usize] {
            let (name, raw) = &self.record.fields[place as usize];
            return decode(name, *raw);
        }
        let mut whole = Value::Null;
        for (path, raw) in self.parts(field) {
            let mut part = &mut whole;
            for key in path.splitn(MAX_PART_LEVELS, '.') {
                if !part.is_object() {
                    *part = Value::Object(serde_json::Map::new());
                }
                part = &mut part[key];
            }
            *part = decode(path, raw)?;
        }
        Ok(whole)
    }

    pub(super) fn has_arguments(&self) -> bool {
        self.raw(Field::Args).is_some() || self.parts(Field::Args).next().is_some()
    }

    fn parts(&self, field: Field) -> impl Iterator<Item = (&'r str, Raw<'a>)> {
        self.unknown.iter().filter_map(move |&(name, value)| match Field::of_part(name) {
            Some((whole, path)) if whole == field => Some((path, value)),
            _ => None,
        })
    }

    pub(super) fn is_lookalike(&self, name: &str, field: Field) -> bool {
        self.unknown.iter().any(|(unknown, _)| *unknown == name) && is_hinted(&squashed(name), field)
    }

    /// Reports each unknown name that looks like one of the fields that the record lacks.
    pub(super) fn report_lookalikes(&self, missing: impl Iterator<Item = Field> + Clone, collector: &mut Collector) {
        for (name, _) in self.unknown.iter().filter(|(name, _)| Field::of_part(name).is_none()) {
            let squashed = squashed(name);
            if let Some(field) = missing.clone().find(|field| is_hinted(&squashed, *field)) {
                let (name, known) = (excerpt(name, MAX_NAME_BYTES), field.preferred_name());
                let message = format!("\"{name}\" is not a known field; if it means \"{known}\", rename it");
                collector.flag(ProblemKind::UnknownField, message);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_has_two_meanings() {
        for (field, names) in NAMES {
            for name in names.split_whitespace() {
                assert_eq!(Field::named(&name.to_uppercase().replace('_', " ")), Some(field), "{name}");
            }
        }
    }
}
