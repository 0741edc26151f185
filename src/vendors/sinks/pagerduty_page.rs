//! Pages, through PagerDuty's Events API.

use std::num::NonZeroU32;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::routing::Readership;
use super::{Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, Topic, TopicNotice};
use crate::analysis::report::Severity;
use crate::vendors::http::{Api, BaseUrl, Failure, Reason, Secret};
use crate::vendors::marker::ALERT_KEY_PREFIX;

const MAX_SUMMARY_CHARS: usize = 1024;
const MAX_NOTE_BYTES: usize = 4000;
const EVENTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(100).expect("it is not zero");

/// Pages, through PagerDuty's Events API.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The default is `https://events.pagerduty.com`; in the EU, use `https://events.eu.pagerduty.com`.
    url: Option<BaseUrl>,
    /// The integration's key, which the API calls `routing_key`.
    token: Secret,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Pager
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let url = self.url.clone().unwrap_or_else(|| BaseUrl::literal("https://events.pagerduty.com"));
        let api = context.api("PagerDuty", &url.without_suffix("/enqueue").without_suffix("/v2"));
        let api = api.conceal(&self.token).budget(context.budget(EVENTS_PER_MINUTE));
        Box::new(Pager { api, routing_key: self.token.clone() })
    }
}

struct Pager {
    api: Api,
    routing_key: Secret,
}

impl Adapter for Pager {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        let lead = topic_notice.findings.first().filter(|_| topic_notice.topic == Topic::Findings);
        if lead.is_none() && topic_notice.topic == Topic::Findings {
            return Vec::new(); // All are suppressed.
        }
        // One race wakes one person once, however many incidents it causes.
        let key = lead.map_or_else(|| topic_notice.key(), |finding| topic_notice.key_for(&finding.finding_id));
        let note = topic_notice.text(&key, MAX_NOTE_BYTES);
        let summary: String = note.lines().next().unwrap_or_default().chars().take(MAX_SUMMARY_CHARS).collect();
        let severity = match lead.map(|finding| finding.severity) {
            Some(Severity::High) => "critical",
            Some(Severity::Medium) => "error",
            _ => "warning",
        };
        let links: Vec<_> =
            topic_notice.notice.link.iter().map(|link| json!({ "href": link, "text": "Evidence" })).collect();
        let event = json!({
            "event_action": "trigger",
            "dedup_key": format!("{ALERT_KEY_PREFIX}{key}"),
            "client": "racemark",
            "links": links,
            "payload": {
                "summary": summary,
                "source": topic_notice.notice.services.first().map_or("racemark", String::as_str),
                "severity": severity,
                "class": topic_notice.topic.to_string(),
                "custom_details": { "note": note, "incident": topic_notice.notice.incident.to_string() },
            },
        });
        vec![Message::once(key, topic_notice.topic, event)]
    }

    /// PagerDuty drops a repeat of an open alert's `dedup_key`, so there is no need to look first.
    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let mut event: Map<String, Value> = attempt.open()?;
            event.insert("routing_key".into(), self.routing_key.expose().trim().into());
            let reply: Value = self.api.post(&["v2", "enqueue"]).json(&event).send().await?.json()?;
            if reply["status"] != "success" {
                return Err(self.api.fail(Reason::BadReply, &format!("did not take the event: {}", reply["message"])));
            }
            Ok(None)
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async { Ok(Check::Untried("an integration key can only be tried by paging somebody")) })
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            Reason::Rejected => "Check that `token` is the 32-character key of an Events API v2 integration.",
            reason => reason.fix(),
        }
    }
}
