//! Destinations of notes and findings.
//!
//! A sink works in two steps, with the outbox between them. It composes [`Message`]s from [`ReportNotice`], in a pure
//! function, and it sends a stored message in such a way that sending it again does no harm.

mod datadog;
mod elasticsearch;
mod file;
mod grafana_annotations;
mod grafana_irm;
mod incident_io;
mod log_file;
mod markup;
mod message;
mod notice;
mod opsgenie;
mod pagerduty;
mod pagerduty_page;
mod paging;
mod routing;
mod slack;
mod splunk;
mod text;
mod webhook;

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use self::message::{Message, SendAttempt};
use self::notice::TopicNotice;
pub use self::notice::{ReportNotice, SummaryNotice};
use self::routing::Routing;
pub use self::routing::Topic;
use crate::analysis::report::{Detail, Note, Regression};
use crate::vendors::http::{Api, BaseUrl, Budget, Client, Failure, Reason};
use crate::vendors::incident::{Tracker, TrackerLookup};
use crate::vendors::marker;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

/// A request that got no answer may still be on its way. Looking for its result too soon would post it twice.
const WAIT_FOR_STRAGGLER: Duration = Duration::from_secs(5);

const WITHHELD_CONCERN: &str = "A model failed, or doubts a finding or an agent's intent.";

/// A `[sinks.NAME]` table.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(rename = "Sink", deny_unknown_fields)]
pub struct Settings {
    /// The time limit of one request. The default is `15s`.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
    /// The most requests a minute, over all replicas. The default is somewhat under the vendor's usual limit: for
    /// PagerDuty, 800 for notes and 100 for pages.
    requests_per_minute: Option<NonZeroU32>,
    /// `metadata` keeps the values of arguments and results from this sink.
    #[serde(default)]
    detail: Detail,
    #[serde(flatten)]
    routing: Routing,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Kind {
    Datadog(datadog::Settings),
    Elasticsearch(elasticsearch::Settings),
    File(file::Settings),
    GrafanaAnnotations(grafana_annotations::Settings),
    GrafanaIrm(grafana_irm::Settings),
    IncidentIo(incident_io::Settings),
    Opsgenie(opsgenie::Settings),
    Pagerduty(pagerduty::Settings),
    PagerdutyPage(pagerduty_page::Settings),
    Slack(slack::Settings),
    Splunk(splunk::Settings),
    Text(text::Settings),
    Webhook(webhook::Settings),
}

impl Kind {
    fn destination(&self) -> &dyn Destination {
        match self {
            Self::Datadog(settings) => settings,
            Self::Elasticsearch(settings) => settings,
            Self::File(settings) => settings,
            Self::GrafanaAnnotations(settings) => settings,
            Self::GrafanaIrm(settings) => settings,
            Self::IncidentIo(settings) => settings,
            Self::Opsgenie(settings) => settings,
            Self::Pagerduty(settings) => settings,
            Self::PagerdutyPage(settings) => settings,
            Self::Slack(settings) => settings,
            Self::Splunk(settings) => settings,
            Self::Text(settings) => settings,
            Self::Webhook(settings) => settings,
        }
    }
}

/// One type of sink's own settings.
trait Destination {
    fn audience(&self) -> routing::Readership;

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter>;
}

/// What a sink reaches the world through.
struct SinkContext<'a> {
    client: &'a Client,
    timeout: Duration,
    requests_per_minute: Option<NonZeroU32>,
    /// Where relative paths start.
    folder: &'a Path,
}

impl SinkContext<'_> {
    fn api(&self, vendor: &'static str, url: &BaseUrl) -> Api {
        let api = self.client.api(vendor, url).timeout(self.timeout);
        self.requests_per_minute.map(Budget::per_minute).into_iter().fold(api, Api::budget)
    }

    /// The configured rate, or else the vendor's `usual` one.
    fn budget(&self, usual: NonZeroU32) -> Budget {
        Budget::per_minute(self.requests_per_minute.unwrap_or(usual))
    }
}

/// The id that the sink gave the message, if it gives one.
type Sent = Result<Option<String>, Failure>;

/// What came of trying a sink's connection and credentials.
#[derive(Debug)]
pub enum Check {
    Passed,
    /// All that could be tried passed. It names what could not be.
    PassedExcept(&'static str),
    /// It cannot be tried without posting something, and why.
    Untried(&'static str),
    Failed {
        failure: Failure,
        fix: &'static str,
    },
}

type Checked = Result<Check, Failure>;

trait Adapter: Send + Sync {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message>;

    /// The payload that tells of a summary, if this sink has a place for one.
    fn summary_notice(&self, _bulletin: &SummaryNotice<'_>, _key: &str, _detail: Detail) -> Option<Value> {
        None
    }

    /// The payload that tells of a regression by itself, if this sink has a place for one. Others have it in their note.
    fn regression_notice(&self, _regression: &Regression, _note: Note, _key: &str) -> Option<Value> {
        None
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent>;

    /// Leaves nothing behind at the destination.
    fn check(&self) -> BoxFuture<'_, Checked>;

    fn wait_after_unknown_outcome(&self) -> Option<Duration> {
        Some(WAIT_FOR_STRAGGLER)
    }

    /// What an operator should do about a failure that will not pass.
    fn fix(&self, failure: &Failure) -> &'static str {
        failure.reason.fix()
    }

    /// The incident system that it writes to, if it writes to one.
    fn tracker(&self) -> Option<&dyn Tracker> {
        None
    }
}

impl Settings {
    /// Refuses an `on` that asks for what this type of sink cannot carry.
    pub fn check_topics(&self) -> Result<(), String> {
        self.routing.check(self.kind.destination().audience())
    }

    /// Whether it asks for summaries, and has nowhere to put them.
    pub fn misses_summaries(&self) -> bool {
        let audience = self.kind.destination().audience();
        matches!(audience, routing::Readership::Timeline) && self.routing.topics(audience).contains(&Topic::Summary)
    }

    /// Whether no topic is routed to it.
    pub fn is_silent(&self) -> bool {
        self.routing.topics(self.kind.destination().audience()).is_empty()
    }

    /// Makes the sink ready to use. Relative paths start from `folder`.
    pub fn connect(&self, name: &str, client: &Client, folder: &Path) -> Sink {
        let context = SinkContext {
            client,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            requests_per_minute: self.requests_per_minute,
            folder,
        };
        let destination = self.kind.destination();
        let (audience, adapter) = (destination.audience(), destination.connect(&context));
        Sink { name: name.to_owned(), routing: self.routing.clone(), detail: self.detail, audience, adapter }
    }
}

/// A configured destination.
pub struct Sink {
    pub name: String,
    routing: Routing,
    detail: Detail,
    audience: routing::Readership,
    adapter: Box<dyn Adapter>,
}

impl Sink {
    /// The messages, if any, that this sink is to get.
    pub fn compose(&self, notice: &ReportNotice<'_>) -> Vec<Message> {
        // A model's doubt may quote values too.
        let concern =
            notice.concern.map(|concern| if self.detail == Detail::Full { concern } else { WITHHELD_CONCERN });
        let (mut report, regressions) = (notice.report.with_detail(self.detail), self.compose_regressions(notice));
        if !regressions.is_empty() {
            report.to_mut().regressions.clear();
        }
        let notice = &ReportNotice { report: &report, concern, ..*notice };
        let topics = self.routing.topics(self.audience);
        let min_severity = self.routing.min_severity(self.audience);
        let wanted = notice.topics().filter(|topic| topics.contains(topic) && self.routing.serves(notice.services));
        let notices = wanted.filter_map(|topic| TopicNotice::new(notice, &self.name, topic, min_severity));
        let messages = notices.flat_map(|topic_notice| self.adapter.compose(&topic_notice)).chain(regressions);
        // What cannot be brought up to date is not said again.
        messages.filter(|message| !(notice.is_update && message.content_hash.is_empty())).collect()
    }

    /// Whatever their severity, since somebody thinks that they are fixed.
    fn compose_regressions(&self, notice: &ReportNotice<'_>) -> Vec<Message> {
        let is_wanted =
            self.routing.topics(self.audience).contains(&Topic::Findings) && self.routing.serves(notice.services);
        let message = |regression: &Regression| {
            let resolved_at = regression.resolved_at.to_rfc3339();
            let key = marker::digest([&*self.name, "regression", &regression.fingerprint, &resolved_at]);
            let note = regression.note(notice.link).map_text(|text| markup::defuse(text).into_owned());
            let payload = self.adapter.regression_notice(regression, note, &key)?;
            Some(Message::once(key, Topic::Findings, payload))
        };
        notice.report.regressions.iter().filter(|_| is_wanted).filter_map(message).collect()
    }

    /// A summary's message, for a sink that wants summaries, or wants reviews and this is one.
    pub fn compose_summary(&self, summary_notice: &SummaryNotice<'_>) -> Option<Message> {
        let (summary, topics) = (summary_notice.summary, self.routing.topics(self.audience));
        let is_wanted = topics.contains(&Topic::Summary) || summary.review_required && topics.contains(&Topic::Review);
        let key = marker::digest([&*self.name, summary_notice.id]);
        let payload = self.adapter.summary_notice(summary_notice, &key, self.detail)?;
        (is_wanted && self.routing.serves(summary.service.as_slice()))
            .then(|| Message::once(key, Topic::Summary, payload))
    }

    /// Makes one attempt to deliver a message.
    pub async fn send(&self, attempt: SendAttempt<'_>) -> Sent {
        self.adapter.send(attempt).await.map_err(|failure| {
            // A SIEM's record must be whole, and these are faults of its key or its route, which somebody will mend.
            let can_be_mended = matches!(failure.reason, Reason::Unauthorized | Reason::NotFound | Reason::Redirected);
            let is_siem = matches!(self.audience, routing::Readership::Siem);
            Failure { retryable: failure.retryable || is_siem && can_be_mended, ..failure }
        })
    }

    /// How long until a message whose outcome is unknown can safely be sent again. `None` if it never can.
    pub fn wait_after_unknown_outcome(&self) -> Option<Duration> {
        self.adapter.wait_after_unknown_outcome()
    }

    /// Tries the connection and the credentials, and posts nothing.
    pub async fn check(&self) -> Check {
        self.adapter.check().await.unwrap_or_else(|failure| Check::Failed { fix: self.fix(&failure), failure })
    }

    pub fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            // No sink's answer is large, so something else is answering.
            Reason::TooLarge => Reason::BadReply.fix(),
            _ => self.adapter.fix(failure),
        }
    }

    pub fn tracker(&self) -> Option<&dyn Tracker> {
        self.adapter.tracker()
    }
}
