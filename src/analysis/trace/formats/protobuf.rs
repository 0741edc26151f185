//! OTLP as protobuf: one request, several in a row, or each after its length as the collector's file exporter writes.

use std::sync::Arc;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span, status::StatusCode};
use prost::Message;
use serde_json::{Map, Value};

use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::span::{Attribute, Attributes, RawSpan};
use crate::analysis::trace::{Origin, Time};

/// The tags of a message's first and second fields. A request is its first field, repeated.
const FIRST_FIELD: u8 = 0x0A;
const SECOND_FIELD: u8 = 0x12;

/// The first tag is also a line feed, but no text holds the second, which every attribute has.
pub(super) fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [FIRST_FIELD, 1..=255, ..] | [0..=9, _, _, _, FIRST_FIELD, ..])
        && bytes.iter().take(512).any(|&byte| byte == SECOND_FIELD)
}

pub(super) fn read(bytes: &[u8], collector: &mut Collector) {
    let mut rest = bytes;
    while !rest.is_empty() {
        let offset = bytes.len() - rest.len();
        // A request needs no frame to be read, so a length is only passed over.
        rest = match rest {
            [FIRST_FIELD, field @ ..] => field,
            [0..=9, _, _, _, request @ ..] => {
                rest = request;
                continue;
            }
            _ => return collector.skip(format!("byte {offset}: not OTLP protobuf of traces; export it again")),
        };
        match ResourceSpans::decode_length_delimited(&mut rest) {
            Ok(ResourceSpans { resource, scope_spans, .. }) => {
                let origin = Arc::new(attributes(resource.unwrap_or_default().attributes).origin());
                for group in scope_spans {
                    for span in group.spans {
                        let mut span = raw(span, &origin);
                        span.set_scope(group.scope.as_ref().map(|scope| scope.name.as_str()));
                        collector.add(span);
                    }
                }
            }
            Err(error) => {
                let cause = format!("the OTLP protobuf is damaged or cut short ({error}); export it again");
                return collector.skip(format!("byte {offset}: {cause}"));
            }
        }
    }
}

fn raw(span: Span, origin: &Arc<Origin>) -> RawSpan<'static> {
    let time = |nanos: u64| i64::try_from(nanos).ok().filter(|nanos| *nanos > 0).map(Time);
    let has_parent = span.parent_span_id.iter().any(|&byte| byte != 0);
    let mut raw = RawSpan {
        trace_id: hex::encode(span.trace_id).into(),
        id: hex::encode(span.span_id).into(),
        parent: has_parent.then(|| hex::encode(span.parent_span_id).into()),
        name: span.name.into(),
        start: time(span.start_time_unix_nano),
        end: time(span.end_time_unix_nano),
        error: span.status.filter(|status| status.code() == StatusCode::Error).map(|status| status.message),
        origin: Arc::clone(origin),
        attributes: attributes(span.attributes),
    };
    for event in span.events {
        raw.add_event(&event.name, attributes(event.attributes));
    }
    raw
}

fn attributes(pairs: Vec<KeyValue>) -> Attributes<'static> {
    Attributes(pairs.into_iter().map(|pair| (pair.key.into(), Attribute::from(value(pair.value)))).collect())
}

fn value(any: Option<AnyValue>) -> Value {
    match any.and_then(|any| any.value) {
        Some(any_value::Value::StringValue(text)) => text.into(),
        Some(any_value::Value::BoolValue(flag)) => flag.into(),
        Some(any_value::Value::IntValue(integer)) => integer.into(),
        Some(any_value::Value::DoubleValue(float)) => float.into(),
        Some(any_value::Value::ArrayValue(list)) => list.values.into_iter().map(|item| value(Some(item))).collect(),
        Some(any_value::Value::KvlistValue(pairs)) => {
            pairs.values.into_iter().map(|pair| (pair.key, value(pair.value))).collect::<Map<_, _>>().into()
        }
        _ => Value::Null,
    }
}
