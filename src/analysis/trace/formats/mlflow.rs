//! An MLflow trace: flat spans, and beside them the session and the user.

use super::flat;
use super::format::{Format, Read, read_each};
use super::record::Record;
use crate::analysis::trace::conventions::Collector;

pub(super) const TRACE: Format = Format {
    recognises: |record| record.has("info") && record.record("data").is_some_and(|data| data.has("spans")),
    read: Read::Each(read),
};

fn read(trace: &Record, collector: &mut Collector) -> Result<(), String> {
    let info = trace.record("info").unwrap_or_default();
    let metadata = info.record(["trace_metadata", "request_metadata"]).unwrap_or_default();
    let (session, user) = (metadata.name("mlflow.trace.session"), metadata.name("mlflow.trace.user"));
    let known = collector.recording.spans.len();
    read_each(trace.record("data").unwrap_or_default().records("spans"), collector, flat::read);
    for span in &mut collector.recording.spans[known..] {
        span.session = span.session.take().or_else(|| session.clone());
        span.user = span.user.take().or_else(|| user.clone());
    }
    Ok(())
}
