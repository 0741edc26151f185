//! Whatever the source, a fetch finds what `analyze` finds in the file.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::built_in::Filled;
use super::doubles::datadog::Datadog;
use super::doubles::datadog_apm::DatadogApm;
use super::doubles::langsmith::LangSmith;
use super::doubles::otlp::{Span, spans_in};
use super::doubles::phoenix::Phoenix;
use super::doubles::tempo::Tempo;
use super::doubles::{Double, Vendor};
use super::scene::{client, incident_at, settings, shop};
use crate::analysis::analyze;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Finding, Options, Report};
use crate::analysis::trace::Recording;
use crate::service::fetch::{FetchRequest, TraceFetcher};
use crate::telemetry::clock::Clock;

const RECORDINGS: [&str; 6] =
    ["1.41-before", "1.42-earlier", "1.42-now", "1.43-partly-fixed", "forty-lost-updates", "two-services"];

fn titles(report: &Report) -> Vec<String> {
    let mut titles = Vec::from_iter(report.findings.iter().map(Finding::title));
    titles.sort();
    titles
}

fn in_file(otlp: &Value) -> Vec<String> {
    let history = Recording::read(otlp.to_string().as_bytes()).unwrap().into_history();
    titles(&analyze(&history, &Manifest::default(), &Options::new(DateTime::UNIX_EPOCH)))
}

/// Datadog's LLM Observability exports that a span failed, and not why.
fn without_error_text(mut otlp: Value) -> Value {
    fn each<'a>(holder: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
        holder[list].as_array_mut().unwrap().iter_mut()
    }
    let scopes = each(&mut otlp, "resourceSpans").flat_map(|batch| each(batch, "scopeSpans"));
    for span in scopes.flat_map(|scope| each(scope, "spans")) {
        (span["status"]["message"], span["events"]) = (json!(""), json!([]));
    }
    otlp
}

/// What an incident that names only `service` finds.
async fn through(vendor: impl Vendor, service: &str, spans: &[Span]) -> Vec<String> {
    let (double, clock) = (Double::start(vendor).await, clock_after(spans));
    let fetcher = TraceFetcher::new(&settings(&(double.settings() + "sampled = false")), &client(&clock), clock);
    found_by(&fetcher, service, spans).await
}

fn end_of(spans: &[Span]) -> DateTime<Utc> {
    DateTime::from_timestamp_nanos(spans.iter().map(Span::end).max().unwrap())
}

fn clock_after(spans: &[Span]) -> Clock {
    Clock::frozen_at(end_of(spans) + chrono::TimeDelta::minutes(10))
}

async fn found_by(fetcher: &TraceFetcher, service: &str, spans: &[Span]) -> Vec<String> {
    let request =
        FetchRequest { services: vec![service.into()], manifest: Arc::default(), ..incident_at(end_of(spans)) };
    let report = fetcher.fetch(&request).await.report;
    assert!(report.coverage.stages.iter().all(|stage| stage.complete), "{:#?}", report.coverage.stages);
    titles(&report)
}

#[tokio::test]
#[ignore = "needs the shop's recordings: run by .ci/run"]
async fn every_source_shows_what_the_file_shows() {
    let mut differences = Vec::new();
    for name in RECORDINGS {
        let otlp: Value = serde_json::from_str(&shop(name)).unwrap();
        let (all, without_reasons) = (in_file(&otlp), in_file(&without_error_text(otlp.clone())));
        assert!(!all.is_empty());

        let (spans, mut tempo) = (spans_in(&otlp), Tempo::default());
        let service = spans[0].service();
        tempo.push(&otlp);
        let built_in = Filled::unredacted(&otlp.to_string(), &clock_after(&spans)).await;
        for (source, found) in [
            ("otlp", found_by(&built_in.fetcher(&clock_after(&spans)), service, &spans).await),
            ("tempo", through(tempo, service, &spans).await),
            ("langsmith", through(LangSmith::with(&spans), service, &spans).await),
            ("datadog_llm", through(Datadog::with(&spans), service, &spans).await),
            ("datadog_apm", through(DatadogApm::with(spans_in(&otlp)), service, &spans).await),
            ("phoenix", through(Phoenix::with(&spans), service, &spans).await),
        ] {
            let expected = if source == "datadog_llm" { &without_reasons } else { &all };
            if found != *expected {
                differences.push(format!("{name} through {source}: {found:#?}, but the file has {expected:#?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
