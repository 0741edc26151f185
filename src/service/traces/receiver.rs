//! Takes an exporter's request: reads it, keeps what detection needs, redacts that, and stores it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DurationRound, TimeDelta};

use super::Terms;
use crate::analysis::redact::SpanRedactor;
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{Name, OtlpEncoding, ReadError, Recording, StoredSpan, ToolDefinition};
use crate::service::store::{self, Json, NewSpan, Services, Store};
use crate::telemetry::clock::Clock;
use crate::vendors::off_thread;

/// Over ten times the Collector's usual batch.
const MAX_SPANS_IN_REQUEST: usize = 100_000;
/// Few enough that a webhook never waits long for SQLite's one writer.
const SPANS_IN_TRANSACTION: usize = 2000;
/// Twice the length of a trace's id.
const MAX_ID_BYTES: usize = 64;
const MAX_NAME_CHARS: usize = 200;
/// Under what PostgreSQL can index.
const MAX_NAME_BYTES_IN_SPAN: usize = 1500;
/// A check waits one or two of these, for the rest of its traces and for other requests to share it with.
const GATHERING: TimeDelta = TimeDelta::seconds(1);

pub struct Receiver {
    store: Store,
    clock: Clock,
    terms: Terms,
    redactor: Option<SpanRedactor>,
}

/// What became of a request's spans.
#[derive(Debug, Default)]
pub struct Receipt {
    pub stored: usize,
    /// They had been stored before.
    pub repeated: usize,
    pub rejected: usize,
    /// Why the first of those was.
    pub reason: Option<String>,
}

/// Why a request is not to be taken as stored.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    #[error("a request may hold at most {MAX_SPANS_IN_REQUEST} spans; send smaller batches")]
    TooManySpans,
    #[error(transparent)]
    Store(#[from] store::Error),
}

struct Batch {
    spans: Vec<NewSpan>,
    definitions: BTreeMap<Name, ToolDefinition>,
    receipt: Receipt,
}

impl Receiver {
    pub fn new(store: Store, clock: Clock) -> Self {
        let redactor = store.redactor();
        Self { terms: Terms::new(redactor), redactor: redactor.cloned().map(SpanRedactor::new), store, clock }
    }

    /// Stores the spans of the `allowed` services. After an error some may be stored, and sending all again is safe.
    pub async fn receive(
        self: &Arc<Self>,
        body: Bytes,
        encoding: OtlpEncoding,
        allowed: Services,
    ) -> Result<Receipt, Refusal> {
        let receiver = self.clone();
        let read = move || receiver.prepare(Recording::read_export(&body, encoding, MAX_SPANS_IN_REQUEST)?, &allowed);
        let Batch { spans, definitions, mut receipt } = off_thread(read).await?;
        if !definitions.is_empty() && !spans.is_empty() {
            self.store.define_tools(&definitions).await?;
        }
        for part in spans.chunks(SPANS_IN_TRANSACTION) {
            let earliest = self.clock.now() + GATHERING;
            let stored = self.store.add_spans(part, earliest.duration_round_up(GATHERING).unwrap_or(earliest)).await?;
            receipt.stored += stored;
            receipt.repeated += part.len() - stored;
        }
        Ok(receipt)
    }

    fn prepare(&self, recording: Recording, allowed: &Services) -> Result<Batch, Refusal> {
        let (mut spans, mut definitions, problems) = recording.into_stored();
        if spans.len() + problems.len() > MAX_SPANS_IN_REQUEST {
            return Err(Refusal::TooManySpans);
        }
        let mut reasons = Vec::from_iter(problems.into_iter().map(|problem| problem.message));
        spans.retain(|span| admit(span, allowed).map_err(|reason| reasons.push(reason)).is_ok());
        let reason = reasons.first().map(|reason| self.store.redacted(reason).into_owned());

        spans.sort_by(|a, b| (a.trace_id(), a.id()).cmp(&(b.trace_id(), b.id())));
        let received = spans.len();
        spans.dedup_by(|a, b| (a.trace_id(), a.id()) == (b.trace_id(), b.id()));
        let receipt = Receipt { stored: 0, repeated: received - spans.len(), rejected: reasons.len(), reason };

        definitions.retain(|tool, _| **tool == one_line(&self.store.redacted(tool), MAX_NAME_CHARS));
        if let Some(redactor) = &self.redactor {
            redactor.redact(&mut spans, definitions.values_mut());
        }
        let spans = spans.iter().map(|span| self.row(span)).collect::<store::Result<_>>()?;
        Ok(Batch { spans, definitions, receipt })
    }

    fn row(&self, span: &StoredSpan) -> store::Result<NewSpan> {
        Ok(NewSpan {
            trace_id: span.trace_id().clone(),
            id: span.id().to_owned(),
            service: one_line(span.service().unwrap_or_default(), MAX_NAME_CHARS),
            start: span.start().map_or_else(|| self.clock.now(), |start| start.to_utc()),
            has_arguments: span.arguments().map(|arguments| !arguments.is_absent()),
            terms: self.terms.of_span(span),
            body: Json::of(span)?,
        })
    }
}

fn admit(span: &StoredSpan, allowed: &Services) -> Result<(), String> {
    let is_id = |id: &str| {
        id.len() <= MAX_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_graphic()) && id.contains(|digit| digit != '0')
    };
    let service = span.service().unwrap_or_default();
    if !is_id(span.trace_id()) || !is_id(span.id()) {
        Err("a span's id, or its trace's, is not valid".into())
    } else if span.name_bytes() > MAX_NAME_BYTES_IN_SPAN {
        Err(format!(
            "a span's service, host, session, tool and other names may have {MAX_NAME_BYTES_IN_SPAN} bytes in all"
        ))
    } else if !allowed.allows(service) {
        Err(format!("this token may not send spans of the service {service:?}"))
    } else {
        Ok(())
    }
}
