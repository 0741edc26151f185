//! Our own traces, by OTLP when the standard `OTEL_*` variables ask for them.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::FutureExt;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{Error, NAME, variable};

const TRACEPARENT: &str = "traceparent";

/// The current span as a W3C `traceparent`, to store with a job. `None` if we are not being traced.
pub fn trace_parent() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    headers.remove(TRACEPARENT)
}

/// Has the spans of `work` continue the trace that queued it, which may be another replica's.
pub fn continuing<F: Future>(trace_parent: Option<String>, work: F) -> impl Future<Output = F::Output> {
    work.with_context(context_of(trace_parent))
}

/// The span that a W3C `traceparent` names, as a parent for others.
pub fn context_of(trace_parent: Option<String>) -> Context {
    let headers: HashMap<_, _> = trace_parent.map(|parent| (TRACEPARENT.to_owned(), parent)).into_iter().collect();
    TraceContextPropagator::new().extract(&headers)
}

pub(super) fn wants_traces() -> bool {
    let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let has_endpoint =
        variable("OTEL_EXPORTER_OTLP_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")).is_some();
    let switched_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    (has_endpoint || is("OTEL_TRACES_EXPORTER", "otlp")) && !switched_off
}

pub(super) fn tracer_provider() -> Result<SdkTracerProvider, Error> {
    let protocol = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]
        .into_iter()
        .find_map(|name| Some((name, variable(name)?)));
    if let Some((name, _)) = protocol.filter(|(_, protocol)| protocol != "http/protobuf") {
        return Err(Error::Protocol(name));
    }
    let exporter = SpanExporter::builder().with_http().build().map_err(|_| Error::Exporter)?;

    let mut resource = Resource::builder();
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    if !is_named {
        resource = resource.with_service_name(NAME);
    }
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build())
}
