//! The service's metrics. Every label is from a closed list, or is a name in the configuration.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use strum::{IntoStaticStr, VariantNames};

use super::NAME;
use crate::analysis::report::{Report, Verdict};

/// A proven race takes a second or so; anything else waits out `settle`, and a sink may be down for hours.
const SECONDS_TO_NOTE: [f64; 13] = [0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300., 900., 3600.];

const SECONDS_TO_CHECK: [f64; 8] = [0.01, 0.05, 0.1, 0.25, 0.5, 1., 5., 30.];

/// How a webhook, or an export of spans, was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum WebhookOutcome {
    Accepted,
    Ignored,
    Unauthentic,
    Malformed,
    TooLarge,
    Unavailable,
}

/// Why an incident got no report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum SkipReason {
    NoClues,
    NoAgents,
    NoSource,
    OwnPage,
    Test,
    Private,
}

/// How an attempt to send a message ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryOutcome {
    Delivered,
    Retried,
    Failed,
}

/// How much of its time a sweep saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum SweepOutcome {
    Whole,
    Sampled,
    Failed,
}

/// Why some of a sweep's or a summary's time was never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum UnreadReason {
    TooOld,
    Abandoned,
    SourceFailed,
    Limit,
}

/// The `work` label of all summaries. A sweep's is `sweeps.NAME`.
pub const SUMMARIES: &str = "summaries";

type Labels<const N: usize> = [(&'static str, String); N];

/// A counter with `N` labels.
struct Counters<const N: usize> {
    labels: [&'static str; N],
    family: Family<Labels<N>, Counter>,
}

impl<const N: usize> Counters<N> {
    fn new(registry: &mut Registry, name: &str, labels: [&'static str; N], help: &str) -> Self {
        Self { labels, family: registered(registry, name, help, Family::default()) }
    }

    fn add(&self, values: [&str; N], count: u64) {
        self.family.get_or_create(&std::array::from_fn(|i| (self.labels[i], values[i].to_owned()))).inc_by(count);
    }
}

/// What this process has done since it started.
pub struct Metrics {
    registry: Registry,
    webhooks: Counters<2>,
    exports: Counters<1>,
    spans: Counters<1>,
    check_seconds: Histogram,
    investigations: Counters<1>,
    skips: Counters<1>,
    sweeps: Counters<2>,
    sweep_overdue: Family<Labels<1>, Gauge<f64, AtomicU64>>,
    unread_seconds: Counters<2>,
    findings: Counters<2>,
    model_findings: Counters<2>,
    source_failures: Counters<1>,
    deliveries: Counters<2>,
    time_to_note: Family<Labels<1>, Histogram>,
    model_requests: Counters<1>,
    model_failures: Counters<1>,
    model_tokens: Counters<2>,
    model_over_budget: Counter,
}

impl Metrics {
    /// Whatever an alert rests on starts at zero, since Prometheus sees no increase in a series' first sample.
    pub fn new<'a>(
        webhooks: impl Iterator<Item = &'a String>,
        sinks: impl Iterator<Item = &'a String>,
        sweeps: impl Iterator<Item = &'a String>,
        models: impl Iterator<Item = &'a String>,
    ) -> Self {
        let metrics = Self::register(registry());
        for webhook in webhooks {
            WebhookOutcome::VARIANTS.iter().for_each(|outcome| metrics.webhooks.add([webhook, outcome], 0));
        }
        WebhookOutcome::VARIANTS.iter().for_each(|outcome| metrics.exports.add([outcome], 0));
        metrics.spans_received(0, 0, 0);
        for sink in sinks {
            DeliveryOutcome::VARIANTS.iter().for_each(|outcome| metrics.deliveries.add([sink, outcome], 0));
            metrics.time_to_note.get_or_create_owned(&[("sink", sink.clone())]);
        }
        for verdict in [Verdict::Findings, Verdict::Clean, Verdict::Inconclusive] {
            metrics.investigations.add([&verdict.to_string()], 0);
        }
        ["skipped", "failed"].iter().for_each(|outcome| metrics.investigations.add([outcome], 0));
        SkipReason::VARIANTS.iter().for_each(|reason| metrics.skips.add([reason], 0));
        for sweep in sweeps {
            SweepOutcome::VARIANTS.iter().for_each(|outcome| metrics.sweeps.add([sweep, outcome], 0));
            for reason in [UnreadReason::TooOld, UnreadReason::Abandoned] {
                metrics.left_unread(&format!("sweeps.{sweep}"), reason, Duration::ZERO);
            }
        }
        UnreadReason::VARIANTS.iter().for_each(|reason| metrics.unread_seconds.add([SUMMARIES, reason], 0));
        for model in models {
            metrics.model_requests.add([model], 0);
            metrics.model_failures.add([model], 0);
            ["input", "output"].iter().for_each(|direction| metrics.model_tokens.add([model, direction], 0));
        }
        metrics
    }

    fn register(mut registry: Registry) -> Self {
        let r = &mut registry;
        let build = registered(r, "build_info", "The running version", Family::<_, Gauge>::default());
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let histograms: Family<_, _> = Family::new_with_constructor(|| Histogram::new(SECONDS_TO_NOTE));
        Self {
            webhooks: Counters::new(r, "webhooks", ["webhook", "outcome"], "Requests from senders"),
            exports: Counters::new(r, "exports", ["outcome"], "Requests to /v1/traces"),
            spans: Counters::new(r, "spans", ["outcome"], "Spans in the requests that were accepted"),
            check_seconds: registered(
                r,
                "check_seconds",
                "How long a check of new calls took",
                Histogram::new(SECONDS_TO_CHECK),
            ),
            investigations: Counters::new(r, "investigations", ["outcome"], "Investigations that have ended"),
            skips: Counters::new(r, "skips", ["reason"], "Incidents that were skipped"),
            sweeps: Counters::new(r, "sweeps", ["sweep", "outcome"], "Runs of a sweep"),
            sweep_overdue: registered(r, "sweep_overdue_seconds", "How far a sweep is behind", Family::default()),
            unread_seconds: Counters::new(r, "unread_seconds", ["work", "reason"], "Time that was passed over unread"),
            findings: Counters::new(r, "findings", ["kind", "severity"], "Findings reported, and not suppressed"),
            model_findings: Counters::new(r, "model_findings", ["kind", "severity"], "Findings that a model added"),
            source_failures: Counters::new(r, "source_failures", ["reason"], "Fetches in which a trace store failed"),
            deliveries: Counters::new(r, "deliveries", ["sink", "outcome"], "Attempts to send a message"),
            time_to_note: registered(r, "time_to_note_seconds", "From a trigger to its delivery", histograms),
            model_requests: Counters::new(r, "model_requests", ["model"], "Requests to a model"),
            model_failures: Counters::new(r, "model_failures", ["model"], "Requests that gave no usable answer"),
            model_tokens: Counters::new(r, "model_tokens", ["model", "direction"], "Tokens used"),
            model_over_budget: registered(
                r,
                "model_over_budget",
                "Runs that a token limit stopped",
                Counter::default(),
            ),
            registry,
        }
    }

    /// `webhook` must be a name in the configuration.
    pub fn webhook_answered(&self, webhook: &str, outcome: WebhookOutcome) {
        self.webhooks.add([webhook, outcome.into()], 1);
    }

    pub fn export_answered(&self, outcome: WebhookOutcome) {
        self.exports.add([outcome.into()], 1);
    }

    pub fn spans_received(&self, stored: usize, repeated: usize, rejected: usize) {
        for (outcome, count) in [("stored", stored), ("repeated", repeated), ("rejected", rejected)] {
            self.spans.add([outcome], count as u64);
        }
    }

    pub fn checked(&self, took: Duration) {
        self.check_seconds.observe(took.as_secs_f64());
    }

    pub fn reported(&self, report: &Report) {
        for finding in report.active_findings().filter(|finding| finding.model().is_none()) {
            self.findings.add([finding.kind.name(), &finding.severity.to_string().to_lowercase()], 1);
        }
        self.investigations.add([&report.verdict.to_string()], 1);
    }

    pub fn model_found(&self, report: &Report) {
        for finding in report.active_findings().filter(|finding| finding.model().is_some()) {
            let labels = [finding.kind.name(), &finding.severity.to_string().to_lowercase()];
            [&self.findings, &self.model_findings].into_iter().for_each(|counters| counters.add(labels, 1));
        }
    }

    pub fn skipped(&self, reason: SkipReason) {
        self.skips.add([reason.into()], 1);
        self.investigations.add(["skipped"], 1);
    }

    pub fn swept(&self, sweep: &str, outcome: SweepOutcome) {
        self.sweeps.add([sweep, outcome.into()], 1);
    }

    pub fn sweep_overdue(&self, sweep: &str, by: Duration) {
        self.sweep_overdue.get_or_create(&[("sweep", sweep.to_owned())]).set(by.as_secs_f64());
    }

    /// Rounded up, so that no loss counts as none.
    pub fn left_unread(&self, work: &str, reason: UnreadReason, time: Duration) {
        self.unread_seconds.add([work, reason.into()], time.as_secs() + u64::from(time.subsec_nanos() > 0));
    }

    pub fn investigation_failed(&self) {
        self.investigations.add(["failed"], 1);
    }

    pub fn source_failed(&self, reason: &'static str) {
        self.source_failures.add([reason], 1);
    }

    pub fn delivery_attempted(&self, sink: &str, outcome: DeliveryOutcome) {
        self.deliveries.add([sink, outcome.into()], 1);
    }

    pub fn note_arrived(&self, sink: &str, after: Duration) {
        self.time_to_note.get_or_create(&[("sink", sink.to_owned())]).observe(after.as_secs_f64());
    }

    pub fn model_asked(&self, model: &str, input_tokens: u32, output_tokens: u32, failed: bool) {
        self.model_requests.add([model], 1);
        self.model_failures.add([model], failed.into());
        self.model_tokens.add([model, "input"], input_tokens.into());
        self.model_tokens.add([model, "output"], output_tokens.into());
    }

    pub fn model_over_budget(&self) {
        self.model_over_budget.inc();
    }

    pub fn exposition(&self) -> String {
        exposition(&self.registry)
    }
}

/// A lane's unfinished jobs, over all replicas.
#[derive(Default)]
pub struct Queue {
    pub name: String,
    pub depth: i64,
    /// How long the job that is most overdue has been due.
    pub age: Duration,
}

/// Registers the queues as they stand, or that the database could not say.
pub fn register_queues(registry: &mut Registry, queues: Option<&[Queue]>) {
    let (depths, ages) = (Family::<_, Gauge>::default(), Family::<_, Gauge<f64, AtomicU64>>::default());
    for queue in queues.into_iter().flatten() {
        let labels = [("queue", queue.name.clone())];
        depths.get_or_create(&labels).set(queue.depth);
        ages.get_or_create(&labels).set(queue.age.as_secs_f64());
    }
    registry.register("database_up", "Whether the database answered", ConstGauge::new(i64::from(queues.is_some())));
    registry.register("queue_depth", "Jobs that are due, running or waiting to run again", depths);
    registry.register("queue_age_seconds", "How long the most overdue job has waited for a worker", ages);
}

/// An empty registry, whose metrics' names will start with `racemark_`.
pub fn registry() -> Registry {
    Registry::with_prefix(NAME)
}

/// Prometheus's text format. Unlike OpenMetrics, several of these can be joined.
pub fn exposition(registry: &Registry) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    prometheus_text::encode(&mut text, registry).ok();
    text
}

fn registered<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
