//! Our own logs, metrics and traces, and the clock.

pub mod clock;
mod metrics;
mod sequencing;
mod traces;

use std::env;
use std::io::{IsTerminal, stderr};

use opentelemetry::trace::TracerProvider as _;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::prelude::*;

pub use self::metrics::{
    DeliveryOutcome, Metrics, Queue, SUMMARIES, SkipReason, SweepOutcome, UnreadReason, WebhookOutcome, exposition,
    register_queues, registry,
};
pub use self::sequencing::{Period, Sequencing};
pub use self::traces::{context_of, continuing, trace_parent};
use self::traces::{tracer_provider, wants_traces};

const NAME: &str = env!("CARGO_PKG_NAME");

/// Why logging or tracing could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("RUST_LOG is not a log filter ({0}); try RUST_LOG=racemark=debug")]
    Filter(String),
    #[error("RACEMARK_LOG_FORMAT is {0:?}; set it to text or json")]
    Format(String),
    #[error("traces can be exported only as http/protobuf; unset {0}, and use the collector's HTTP port, 4318")]
    Protocol(&'static str),
    // The exporter's own words may quote the endpoint, with whatever credentials are in it.
    #[error("traces cannot be exported; check that OTEL_EXPORTER_OTLP_ENDPOINT is a URL, and that compression is off")]
    Exporter,
}

/// Sends the spans that are still buffered when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Logs our events to stderr from `level` up, unless `RUST_LOG` says otherwise.
    ///
    /// Call it, and drop the result, outside the async runtime: the exporter blocks.
    pub fn start(level: Level) -> Result<Self, Error> {
        let directives = variable("RUST_LOG").unwrap_or_else(|| format!("warn,{NAME}={level}"));
        let filter = EnvFilter::try_new(directives).map_err(|error| Error::Filter(error.to_string()))?;
        let colour = stderr().is_terminal() && variable("NO_COLOR").is_none();
        let logs = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
        let logs = match variable("RACEMARK_LOG_FORMAT").map(|format| format.to_lowercase()).as_deref() {
            None | Some("text") => logs.with_ansi(colour).boxed(),
            Some("json") => logs.json().flatten_event(true).with_current_span(false).boxed(),
            Some(other) => return Err(Error::Format(other.into())),
        };

        let provider = wants_traces().then(tracer_provider).transpose()?;
        let traces = provider.as_ref().map(|provider| {
            let ours = Targets::new().with_target(NAME, Level::INFO);
            tracing_opentelemetry::layer().with_tracer(provider.tracer(NAME)).with_filter(ours)
        });

        // A program that embeds ours may have a subscriber already, and then it is theirs that counts.
        tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).try_init().ok();
        Ok(Self(provider))
    }

    /// For spans that are not of our own work. `None` if no traces are exported.
    pub fn tracer(&self) -> Option<SdkTracer> {
        self.0.as_ref().map(|provider| provider.tracer(NAME))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if self.0.take().is_some_and(|provider| provider.shutdown().is_err()) {
            tracing::warn!("the last of our own traces could not be exported; check OTEL_EXPORTER_OTLP_ENDPOINT");
        }
    }
}

/// A variable that is set to nothing counts as unset, as OpenTelemetry specifies.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
