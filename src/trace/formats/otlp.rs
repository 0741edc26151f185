//! OTLP as JSON: a collector's files, and Tempo's responses with their base64 ids and named enums.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Collector, Format, Record, cause};
use crate::trace::span::{Attribute, Attributes, RawSpan, raw_text};
use crate::trace::{Name, Origin, Time};

const ROOTS: [&str; 3] = ["resourceSpans", "batches", "resource_spans"];

pub(super) const FORMAT: Format = Format { recognises: |record| ROOTS.iter().any(|key| record.has(key)), read };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceSpans<'a> {
    #[serde(borrow)]
    resource: Option<Resource<'a>>,
    #[serde(borrow, alias = "instrumentationLibrarySpans", alias = "scope_spans")]
    scope_spans: Option<Vec<ScopeSpans<'a>>>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    #[serde(borrow)]
    attributes: Option<Vec<KeyValue<'a>>>,
}

#[derive(Deserialize)]
struct ScopeSpans<'a> {
    /// Undecoded, so that one bad span does not fail the rest.
    #[serde(borrow)]
    spans: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Span<'a> {
    #[serde(borrow, alias = "trace_id")]
    trace_id: Cow<'a, str>,
    #[serde(borrow, alias = "span_id")]
    span_id: Cow<'a, str>,
    #[serde(alias = "parent_span_id")]
    parent_span_id: Option<String>,
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow, alias = "start_time_unix_nano")]
    start_time_unix_nano: Option<&'a RawValue>,
    #[serde(borrow, alias = "end_time_unix_nano")]
    end_time_unix_nano: Option<&'a RawValue>,
    #[serde(borrow)]
    attributes: Option<Vec<KeyValue<'a>>>,
    #[serde(borrow)]
    events: Option<Vec<Event<'a>>>,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    attributes: Option<Vec<KeyValue<'a>>>,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    code: Value,
    message: Option<String>,
}

#[derive(Deserialize)]
struct KeyValue<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<AnyValue<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnyValue<'a> {
    #[serde(borrow, alias = "string_value", alias = "doubleValue", alias = "double_value")]
    #[serde(alias = "boolValue", alias = "bool_value")]
    string_value: Option<&'a RawValue>,
    #[serde(borrow, alias = "int_value")]
    int_value: Option<&'a RawValue>,
    #[serde(borrow, alias = "array_value")]
    array_value: Option<Values<AnyValue<'a>>>,
    #[serde(borrow, alias = "kvlist_value")]
    kvlist_value: Option<Values<KeyValue<'a>>>,
}

#[derive(Deserialize)]
struct Values<T> {
    values: Option<Vec<T>>,
}

fn read(record: &Record, collector: &mut Collector) -> Result<(), String> {
    let Some(resources) = ROOTS.iter().find_map(|key| record.raw(key)) else { return Ok(()) };
    let resources: Vec<ResourceSpans> =
        serde_json::from_str(resources.get()).map_err(|error| format!("not valid OTLP ({})", cause(&error)))?;
    for ResourceSpans { resource, scope_spans } in resources {
        let origin = Arc::new(attributes(resource.and_then(|resource| resource.attributes)).origin());
        for span in scope_spans.into_iter().flatten().flat_map(|scope| scope.spans).flatten() {
            match serde_json::from_str::<Span>(span.get()) {
                Ok(span) => collector.add(span.into_raw(&origin)),
                Err(error) => {
                    let id = Record::parse(span)
                        .and_then(|span| span.text("spanId"))
                        .map_or("with no id".into(), |id| hex_id(&id));
                    collector.skip(format!("span {id}: {}", cause(&error)));
                }
            }
        }
    }
    Ok(())
}

impl<'a> Span<'a> {
    fn into_raw(self, origin: &Arc<Origin>) -> RawSpan<'a> {
        let time =
            |raw: Option<&RawValue>| raw_text(raw?).and_then(|text| Time::parse(&text)).filter(|time| time.0 > 0);
        let mut own = attributes(self.attributes);
        let mut exception = None;
        for event in self.events.into_iter().flatten() {
            let details = attributes(event.attributes);
            match event.name.as_ref() {
                "exception" => exception = details.name(&["exception.message", "exception.type"]),
                "gen_ai.client.inference.operation.details" => own.0.extend(details.0),
                _ => {}
            }
        }
        let failure = self.status.filter(|status| status.code == 2 || status.code == "STATUS_CODE_ERROR");
        RawSpan {
            trace_id: hex_id(&self.trace_id),
            id: hex_id(&self.span_id),
            parent: self.parent_span_id.map(|id| hex_id(&id)).filter(|id| id.bytes().any(|digit| digit != b'0')),
            name: self.name,
            start: time(self.start_time_unix_nano),
            end: time(self.end_time_unix_nano),
            error: failure.map(|status| exception.as_deref().map(str::to_owned).or(status.message).unwrap_or_default()),
            origin: Arc::clone(origin),
            attributes: own,
        }
    }
}

/// An id in lower-case hex. Base64 is told by its length and padding: a hex id is valid base64 too.
fn hex_id(id: &str) -> Name {
    let is_base64 = matches!(id.len(), 12 | 24) && id.ends_with('=');
    match is_base64.then(|| base64::engine::general_purpose::STANDARD.decode(id)) {
        Some(Ok(bytes)) => hex::encode(bytes).into(),
        _ => id.to_ascii_lowercase().into(),
    }
}

fn attributes(list: Option<Vec<KeyValue<'_>>>) -> Attributes<'_> {
    Attributes(list.into_iter().flatten().filter_map(|pair| Some((pair.key, pair.value?.into_attribute()))).collect())
}

impl<'a> AnyValue<'a> {
    fn into_attribute(self) -> Attribute<'a> {
        if let Some(scalar) = self.string_value {
            return Attribute::Undecoded(scalar);
        }
        Attribute::Decoded(if let Some(integer) = self.int_value {
            raw_text(integer).and_then(|digits| digits.parse::<i64>().ok()).into()
        } else if let Some(list) = self.array_value {
            list.values.into_iter().flatten().map(|item| item.into_attribute().value()).collect()
        } else if let Some(pairs) = self.kvlist_value {
            let fields = attributes(pairs.values).0.into_iter().map(|(key, field)| (key.into_owned(), field.value()));
            fields.collect::<Map<_, _>>().into()
        } else {
            Value::Null
        })
    }
}
