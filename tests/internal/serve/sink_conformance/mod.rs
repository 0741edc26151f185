//! What every sink must do, whatever its vendor does and whatever the traces hold.

mod content;
mod faults;
mod private_incidents;
mod rig;
mod vendors;

use super::doubles::Inbox;
use super::doubles::datadog::Datadog;
use super::doubles::elasticsearch::Elasticsearch;
use super::doubles::grafana::Grafana;
use super::doubles::grafana_irm::GrafanaIrm;
use super::doubles::incident_io::IncidentIo;
use super::doubles::opsgenie::{Opsgenie, Product};
use super::doubles::pagerduty::{Pager, PagerDuty};
use super::doubles::receiver::Receiver;
use super::doubles::slack::Slack;
use super::doubles::splunk::Splunk;

/// A sink under test, and the few ways in which it may differ from the others.
struct Subject {
    inbox: Box<dyn Inbox>,
    reader: Reader,
    markup: Markup,
    in_doubt: InDoubt,
    /// A body that says "no" under a 200, unless every 2xx means "yes".
    error_in_200: Option<&'static str>,
    /// Part of the cure for a wrong key, unless the key cannot be tried without posting.
    cure_for_key: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Reader {
    EditedTimeline,
    AppendedTimeline,
    /// Wants every finding.
    Machine,
    /// Wants only what is HIGH.
    Interrupted,
}

#[derive(Clone, Copy, PartialEq)]
enum Markup {
    Plain,
    Html,
    Markdown,
    /// A line of plain text, and then Markdown.
    TitledMarkdown,
    Slack,
    Json,
}

/// What it does when it cannot know whether a message arrived.
#[derive(Clone, Copy, PartialEq)]
enum InDoubt {
    DeliversOnce,
    GivesUp,
    Repeats,
}

impl Subject {
    fn new(inbox: impl Inbox, reader: Reader, markup: Markup, error_in_200: &'static str) -> Self {
        let (in_doubt, error_in_200) = (InDoubt::DeliversOnce, Some(error_in_200));
        Self { inbox: Box::new(inbox), reader, markup, in_doubt, error_in_200, cure_for_key: Some("`token`") }
    }

    fn datadog(inbox: Datadog) -> Self {
        let subject = Self::new(inbox, Reader::AppendedTimeline, Markup::Markdown, r#"{"errors":["No"]}"#);
        Self { cure_for_key: Some("https://api.datadoghq.eu"), ..subject }
    }

    fn opsgenie(product: Product) -> Self {
        Self::new(Opsgenie::new(product), Reader::AppendedTimeline, Markup::Html, r#"{"message":"No","requestId":"1"}"#)
    }
}

macro_rules! conformance {
    ($($sink:ident: $subject:expr,)*) => {$(
        mod $sink {
            use super::*;

            conformance!(@tests $subject;
                faults::waits_for_as_long_as_it_is_throttled,
                faults::outlasts_a_server_error,
                faults::takes_no_error_under_a_200_for_success,
                faults::survives_a_hang_after_acceptance,
                faults::survives_a_reset_after_acceptance,
                faults::finds_its_note_on_the_last_page,
                faults::reads_past_an_empty_page_before_it_posts_again,
                faults::follows_no_redirect,
                faults::stops_reading_a_reply_that_is_too_large,
                faults::keeps_secrets_out_of_errors,
                faults::is_checked_without_posting,
                content::hears_of_what_its_readers_want_and_only_once,
                content::keeps_trace_text_as_text,
                content::fits_the_vendors_limits,
                content::gets_no_values_with_detail_metadata
            );
        }
    )*};
    (@tests $subject:expr; $($module:ident::$test:ident),*) => {$(
        #[tokio::test]
        async fn $test() {
            $module::$test($subject).await;
        }
    )*};
}

conformance! {
    datadog: Subject::datadog(Datadog::default()),
    datadog_events: Subject::datadog(Datadog::without_timeline(404)),
    elasticsearch: Subject::new(
        Elasticsearch::default(),
        Reader::Machine,
        Markup::Json,
        r#"{"errors":true,"items":[{"create":{"status":400,"error":{"type":"mapper_parsing_exception"}}}]}"#,
    ),
    grafana_annotations: Subject::new(Grafana::default(), Reader::EditedTimeline, Markup::Html, r#"{"message":"No"}"#),
    grafana_irm: Subject::new(GrafanaIrm::default(), Reader::EditedTimeline, Markup::Markdown, r#"{"error":"No"}"#),
    incident_io: Subject::new(IncidentIo::default(), Reader::EditedTimeline, Markup::TitledMarkdown, r#"{"errors":[]}"#),
    jsm_integration: Subject {
        in_doubt: InDoubt::GivesUp,
        cure_for_key: None,
        ..Subject::opsgenie(Product::JsmIntegration)
    },
    jsm_rest: Subject::opsgenie(Product::JsmRest),
    opsgenie: Subject { cure_for_key: Some("https://api.eu.opsgenie.com"), ..Subject::opsgenie(Product::Opsgenie) },
    pagerduty: Subject {
        cure_for_key: Some("https://api.eu.pagerduty.com"),
        ..Subject::new(PagerDuty::with_incident(), Reader::EditedTimeline, Markup::Plain, r#"{"error":{"code":2001}}"#)
    },
    pagerduty_page: Subject {
        cure_for_key: None,
        ..Subject::new(Pager::default(), Reader::Interrupted, Markup::Plain, r#"{"status":"invalid event"}"#)
    },
    slack: Subject {
        in_doubt: InDoubt::GivesUp,
        cure_for_key: None,
        ..Subject::new(Slack::default(), Reader::Interrupted, Markup::Slack, "invalid_blocks")
    },
    splunk: Subject {
        in_doubt: InDoubt::Repeats,
        ..Subject::new(Splunk::default(), Reader::Machine, Markup::Json, r#"{"text":"Incorrect index","code":7}"#)
    },
    webhook: Subject {
        error_in_200: None,
        cure_for_key: None,
        ..Subject::new(Receiver::default(), Reader::Machine, Markup::Json, "")
    },
}
