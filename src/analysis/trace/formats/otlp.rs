//! OTLP as JSON: a collector's files, and Tempo's responses with their base64 ids and named enums.
//!
//! The biggest files are of this kind, so the text is walked through once, while other threads take the spans.

use std::sync::Arc;

use super::format::{Format, Read};
use super::parallel::{self, SpanBatcher};
use super::record::Record;
use super::{attributes, ids};
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::json::{Cursor, Raw, Walked};
use crate::analysis::trace::span::{Attributes, RawSpan};
use crate::analysis::trace::text::excerpt;
use crate::analysis::trace::{Origin, Time};

const ROOTS: [&str; 3] = ["resourceSpans", "batches", "resource_spans"];

pub(super) const FORMAT: Format = Format { recognises: |record| record.has(ROOTS), read: Read::Each(read) };

fn read(record: &Record, collector: &mut Collector) -> Result<(), String> {
    walk(record.source, collector).map(drop).map_err(|error| format!("not valid OTLP ({})", error.error_type))
}

/// Reads the value at the start of `text` if its first key shows it to be OTLP, and returns its length.
pub(super) fn read_at_sight(text: &str, collector: &mut Collector) -> Option<Walked<usize>> {
    let first_key = text.strip_prefix('{')?.trim_start().strip_prefix('"')?;
    let is_root = |root: &&str| first_key.strip_prefix(*root).is_some_and(|rest| rest.starts_with('"'));
    ROOTS.iter().any(is_root).then(|| walk(text, collector))
}

pub(super) fn read_request(text: &str, collector: &mut Collector) -> Result<(), String> {
    let cursor = walk_spans(text, collector).map_err(|error| format!("the body is not JSON: {error}"))?;
    match cursor.misfit {
        Some(misfit) => Err(format!("the body is not OTLP: {}", out_of_place(misfit))),
        None if cursor.behind().len() < text.trim_end().len() => Err("the body has more than one JSON value".into()),
        None => Ok(()),
    }
}

/// Returns the value's length.
fn walk(text: &str, collector: &mut Collector) -> Walked<usize> {
    let cursor = walk_spans(text, collector)?;
    if let Some(misfit) = cursor.misfit {
        collector.skip_at(misfit.get(), format!("not valid OTLP: {}", out_of_place(misfit)));
    }
    Ok(cursor.behind().len())
}

/// Adds nothing to `collector` unless the whole value is JSON.
fn walk_spans<'a>(text: &'a str, collector: &mut Collector) -> Walked<Cursor<'a>> {
    let mut cursor = Cursor::new(text);
    let (walked, collected) = parallel::collect(|spans| {
        cursor.fields(|cursor, key| match ROOTS.contains(&key) {
            true => cursor.items(|cursor| resource(cursor, spans)),
            false => cursor.skip(),
        })
    });
    walked?;
    collector.append_all(collected);
    Ok(cursor)
}

fn resource<'a>(cursor: &mut Cursor<'a>, spans: &mut SpanBatcher<'a, '_, '_>) -> Walked {
    let mut origin = None;
    // With its keys sorted, an old export has the spans before their resource.
    let mut early = None;
    cursor.fields(|cursor, key| match (key, &origin) {
        ("resource", _) => {
            let resource = Record::parse(cursor.raw()?).unwrap_or_default();
            origin = Some(Arc::new(attributes::read(resource.raw("attributes")).origin()));
            Ok(())
        }
        ("scopeSpans" | "scope_spans" | "instrumentationLibrarySpans", Some(origin)) => scopes(cursor, origin, spans),
        ("scopeSpans" | "scope_spans" | "instrumentationLibrarySpans", None) => {
            cursor.raw().map(|raw| early = Some(raw))
        }
        _ => cursor.skip(),
    })?;
    let Some(mut late) = early.map(|early| Cursor::new(early.get())) else { return Ok(()) };
    scopes(&mut late, &origin.unwrap_or_default(), spans)?;
    cursor.misfit = cursor.misfit.or(late.misfit);
    Ok(())
}

fn scopes<'a>(cursor: &mut Cursor<'a>, origin: &Arc<Origin>, spans: &mut SpanBatcher<'a, '_, '_>) -> Walked {
    cursor.items(|cursor| {
        let mut scope = None;
        cursor.fields(|cursor, key| match key {
            "scope" | "instrumentationLibrary" => {
                cursor.raw().map(|raw| scope = Record::parse(raw).and_then(|scope| scope.text("name")))
            }
            "spans" => cursor.items(|cursor| span(cursor, origin, scope.as_deref(), spans)),
            _ => cursor.skip(),
        })
    })
}

/// A span's fields, which may come in any order.
#[derive(Default)]
struct Fields<'a> {
    trace_id: Option<Raw<'a>>,
    id: Option<Raw<'a>>,
    parent: Option<Raw<'a>>,
    name: Option<Raw<'a>>,
    start: Option<Raw<'a>>,
    end: Option<Raw<'a>>,
    code: Option<Raw<'a>>,
    message: Option<Raw<'a>>,
    events: Option<Raw<'a>>,
    attributes: Attributes<'a>,
}

fn span<'a>(
    cursor: &mut Cursor<'a>,
    origin: &Arc<Origin>,
    scope: Option<&str>,
    spans: &mut SpanBatcher<'a, '_, '_>,
) -> Walked {
    let (place, earlier_misfit) = (cursor.ahead()?, cursor.misfit.take());
    let mut own = Fields::default();
    cursor.fields(|cursor, key| {
        let field = match key {
            "traceId" | "trace_id" => &mut own.trace_id,
            "spanId" | "span_id" => &mut own.id,
            "parentSpanId" | "parent_span_id" => &mut own.parent,
            "name" => &mut own.name,
            "startTimeUnixNano" | "start_time_unix_nano" => &mut own.start,
            "endTimeUnixNano" | "end_time_unix_nano" => &mut own.end,
            "events" => &mut own.events,
            "attributes" => return attributes::walk(cursor).map(|attributes| own.attributes = attributes),
            "status" => {
                return cursor.fields(|cursor, key| match key {
                    "code" => cursor.raw().map(|code| own.code = Some(code)),
                    "message" => cursor.raw().map(|message| own.message = Some(message)),
                    _ => cursor.skip(),
                });
            }
            _ => return cursor.skip(),
        };
        cursor.raw().map(|value| *field = Some(value))
    })?;

    let id = own.id;
    let span = match std::mem::replace(&mut cursor.misfit, earlier_misfit) {
        Some(misfit) => Err(out_of_place(misfit)),
        None => own.into_span(origin).ok_or_else(|| "an id is missing".to_owned()),
    };
    match span.map_err(|reason| (id.and_then(ids::span), reason)) {
        Ok(mut span) => {
            span.set_scope(scope);
            spans.push(span);
        }
        Err((Some(id), reason)) => spans.own.skip(format!("span {id}: {reason}")),
        Err((None, reason)) => spans.own.skip_at(place, format!("a span cannot be read: {reason}")),
    }
    Ok(())
}

impl<'a> Fields<'a> {
    fn into_span(self, origin: &Arc<Origin>) -> Option<RawSpan<'a>> {
        let time = |raw: Raw| Time::from_unix_nanos(&raw.text()?);
        let failed = self.code.is_some_and(is_error);
        let mut span = RawSpan {
            trace_id: ids::trace(self.trace_id?)?,
            id: ids::span(self.id?)?,
            parent: self.parent.and_then(ids::parent),
            name: self.name.and_then(Raw::text).unwrap_or_default(),
            start: self.start.and_then(time),
            end: self.end.and_then(time),
            error: failed.then(|| self.message.and_then(Raw::text).unwrap_or_default().into_owned()),
            origin: Arc::clone(origin),
            attributes: self.attributes,
        };
        for event in self.events.into_iter().flat_map(Raw::items).filter_map(Record::parse) {
            span.add_event(&event.text("name").unwrap_or_default(), attributes::read(event.raw("attributes")));
        }
        Some(span)
    }
}

/// Whether a status code says that the span failed: 2, `ERROR`, `STATUS_CODE_ERROR` or `StatusCode.ERROR`.
pub(super) fn is_error(code: Raw) -> bool {
    let code = code.get().trim_matches('"');
    code == "2" || code.rsplit(['_', '.']).next().is_some_and(|word| word.eq_ignore_ascii_case("error"))
}

fn out_of_place(misfit: Raw) -> String {
    format!("{} stands in place of a list or an object", excerpt(misfit.get(), 40))
}
