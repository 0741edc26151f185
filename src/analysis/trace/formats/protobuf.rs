//! OTLP as protobuf: one request, several in a row, or each after its length as the collector's file exporter writes.

use std::sync::Arc;

use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{Span, status::StatusCode};
use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};
use serde_json::{Map, Value};

use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::span::{Attribute, Attributes, RawSpan};
use crate::analysis::trace::{Origin, Time};

/// The tags of a message's first and second fields. A request is its first field, repeated.
const FIRST_FIELD: u8 = 0x0A;
const SECOND_FIELD: u8 = 0x12;

/// Decoded, a message can take fifty times its size.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// It stops reading once it has more.
    pub(super) spans: usize,
    pub(super) message_bytes: usize,
}

impl Limits {
    const NONE: Self = Self { spans: usize::MAX, message_bytes: usize::MAX };

    fn admit(self, bytes: usize) -> Result<(), String> {
        if bytes > self.message_bytes { Err(format!("it is over {} MiB", self.message_bytes >> 20)) } else { Ok(()) }
    }
}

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
        if let Err(error) = delimited(&mut rest).and_then(|message| resource_spans(message, Limits::NONE, collector)) {
            let cause = format!("the OTLP protobuf is damaged or cut short ({error}); export it again");
            return collector.skip(format!("byte {offset}: {cause}"));
        }
    }
}

pub(super) fn read_request(bytes: &[u8], limits: Limits, collector: &mut Collector) -> Result<(), String> {
    each_message(bytes, 1, |message| resource_spans(message, limits, collector))
        .map_err(|error| format!("the body is not OTLP protobuf: {error}"))
}

/// Each span is decoded by itself, so that one with a fault, such as a string that is not UTF-8, costs no other.
fn resource_spans(message: &[u8], limits: Limits, collector: &mut Collector) -> Result<(), String> {
    let origin = Arc::new(attributes(first_field::<Resource>(message, limits)?.attributes).origin());
    each_message(message, 2, |scope_spans| {
        let scope = first_field::<InstrumentationScope>(scope_spans, limits)?.name;
        each_message(scope_spans, 2, |span| {
            if collector.recording.spans.len() + collector.recording.problems.len() > limits.spans {
                return Ok(());
            }
            match limits.admit(span.len()).and_then(|()| Span::decode(span).map_err(|error| error.to_string())) {
                Ok(span) if span.trace_id.is_empty() || span.span_id.is_empty() => {
                    collector.skip("a span cannot be read: an id is missing".into());
                }
                Ok(span) => {
                    let mut span = raw(span, &origin);
                    span.set_scope(Some(scope.as_str()).filter(|name| !name.is_empty()));
                    collector.add(span);
                }
                Err(error) => collector.skip(format!("a span cannot be read: {error}")),
            }
            Ok(())
        })
    })
}

fn first_field<M: Message + Default>(message: &[u8], limits: Limits) -> Result<M, String> {
    let (mut field, mut bytes) = (M::default(), 0);
    each_message(message, 1, |part| {
        bytes += part.len();
        limits.admit(bytes)?;
        field.merge(part).map_err(|error| error.to_string())
    })?;
    Ok(field)
}

/// Visits, undecoded, each value of the field with this `number`.
fn each_message(
    mut rest: &[u8],
    number: u32,
    mut visit: impl FnMut(&[u8]) -> Result<(), String>,
) -> Result<(), String> {
    while !rest.is_empty() {
        match encoding::decode_key(&mut rest).map_err(|error| error.to_string())? {
            (field, WireType::LengthDelimited) if field == number => visit(delimited(&mut rest)?)?,
            (field, _) if field == number => return Err(format!("field {number} is not a message")),
            (field, wire_type) => encoding::skip_field(wire_type, field, &mut rest, DecodeContext::default())
                .map_err(|error| error.to_string())?,
        }
    }
    Ok(())
}

fn delimited<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], String> {
    let length = prost::decode_length_delimiter(&mut *rest).map_err(|error| error.to_string())?;
    rest.split_off(..length).ok_or_else(|| "a message is longer than what holds it".to_owned())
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
