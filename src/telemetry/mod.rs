//! Our own logs, on stderr, and our own traces, by OTLP when the standard `OTEL_*` variables ask for them.

use std::env;
use std::io::{IsTerminal, stderr};

use opentelemetry::trace::TracerProvider as _;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::prelude::*;

const NAME: &str = env!("CARGO_PKG_NAME");

/// Why logging or tracing could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("RUST_LOG is not a log filter ({0}); try RUST_LOG=racemark=debug")]
    Filter(String),
    #[error("traces can be exported only as http/protobuf; unset {0}, and use the collector's HTTP port, 4318")]
    Protocol(&'static str),
    // The exporter's own words may quote the endpoint, with whatever credentials are in it.
    #[error("traces cannot be exported; check that OTEL_EXPORTER_OTLP_ENDPOINT is a URL, and that compression is off")]
    Exporter,
}

/// Sends the spans that are still buffered when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Logs our events from `level` up, unless `RUST_LOG` says otherwise.
    ///
    /// Call it, and drop the result, outside the async runtime: the exporter blocks.
    pub fn start(level: Level) -> Result<Self, Error> {
        let directives = variable("RUST_LOG").unwrap_or_else(|| format!("warn,{NAME}={level}"));
        let filter = EnvFilter::try_new(directives).map_err(|error| Error::Filter(error.to_string()))?;
        let colour = stderr().is_terminal() && variable("NO_COLOR").is_none();
        let logs = tracing_subscriber::fmt::layer().with_writer(stderr).with_ansi(colour).with_target(false);

        let provider = wants_traces().then(tracer_provider).transpose()?;
        let traces = provider.as_ref().map(|provider| {
            let ours = Targets::new().with_target(NAME, Level::INFO);
            tracing_opentelemetry::layer().with_tracer(provider.tracer(NAME)).with_filter(ours)
        });

        // A program that embeds ours may have a subscriber already, and then it is theirs that counts.
        tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).try_init().ok();
        Ok(Self(provider))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if self.0.take().is_some_and(|provider| provider.shutdown().is_err()) {
            tracing::warn!("the last of our own traces could not be exported; check OTEL_EXPORTER_OTLP_ENDPOINT");
        }
    }
}

fn wants_traces() -> bool {
    let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let has_endpoint =
        variable("OTEL_EXPORTER_OTLP_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")).is_some();
    let switched_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    (has_endpoint || is("OTEL_TRACES_EXPORTER", "otlp")) && !switched_off
}

fn tracer_provider() -> Result<SdkTracerProvider, Error> {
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

/// A variable that is set to nothing counts as unset, as OpenTelemetry specifies.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
