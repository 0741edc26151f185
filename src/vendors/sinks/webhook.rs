//! JSON for any receiver, signed by the Standard Webhooks scheme.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::routing::Readership;
use super::{
    Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, SummaryNotice, Topic, TopicNotice,
};
use crate::analysis::report::{Detail, Note, Regression, ocsf};
use crate::vendors::http::{Api, BaseUrl, Failure, Reason};
use crate::vendors::signing::{Keys, StandardKey};

const MAX_NOTE_BYTES: usize = 4000;
const GONE: u16 = 410;

/// Signed JSON for a receiver of your own.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Where to post.
    url: BaseUrl,
    /// Each is `whsec_` and the base64 of at least 16 bytes. A request is signed with all of them.
    secrets: Keys<StandardKey>,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Program
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        Box::new(Webhook {
            api: context.api("The receiver", &self.url),
            secrets: self.secrets.clone(),
            is_gone: false.into(),
        })
    }
}

struct Webhook {
    api: Api,
    secrets: Keys<StandardKey>,
    /// Its last answer was 410, by which the scheme has a receiver ask for no more.
    is_gone: AtomicBool,
}

impl Adapter for Webhook {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        let (notice, topic) = (topic_notice.notice, topic_notice.topic);
        let envelope = |kind: &str, data: Value| json!({ "type": kind, "timestamp": notice.report.analysis_timestamp, "data": data });
        if topic == Topic::Findings {
            let wrap = |message: Message| {
                let kind = if ocsf::is_update(&message.payload) { "finding.updated" } else { "finding.created" };
                Message { payload: envelope(kind, message.payload), ..message }
            };
            return topic_notice.ocsf_messages().into_iter().map(wrap).collect();
        }
        let kind = format!("investigation.{topic}");
        let key = topic_notice.key_for(&format!("{kind} {}", notice.incident));
        let note = topic_notice.text(&key, MAX_NOTE_BYTES);
        let data = json!({ "incident": notice.incident, "service": notice.services.first(), "note": note, "url": notice.link });
        vec![Message::once(key, topic, envelope(&kind, data))]
    }

    fn summary_notice(
        &self,
        SummaryNotice { id, summary, link }: &SummaryNotice<'_>,
        _key: &str,
        detail: Detail,
    ) -> Option<Value> {
        let (note, whole) =
            (summary.note(*link, detail).text(MAX_NOTE_BYTES), (detail == Detail::Full).then_some(summary));
        let data = json!({ "id": id, "service": summary.service, "note": note, "url": link, "summary": whole });
        Some(json!({ "type": "summary.created", "timestamp": summary.to, "data": data }))
    }

    fn regression_notice(&self, regression: &Regression, note: Note, _key: &str) -> Option<Value> {
        let mut data = json!(regression);
        data["url"] = json!(note.cause_link);
        data["note"] = note.text(MAX_NOTE_BYTES).into();
        Some(json!({ "type": "cause.regressed", "timestamp": regression.time, "data": data }))
    }

    /// A repeat has the same `webhook-id`, by which the scheme has its receiver drop it.
    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            // A message that is tried again, as by `racemark retry`, finds out whether the receiver is back.
            if self.is_gone.load(Ordering::Relaxed) && !attempt.may_have_arrived {
                let failure =
                    self.api.fail(Reason::NotFound, "answered 410 to an earlier message, so was not sent this one");
                return Err(Failure { status: Some(GONE), ..failure });
            }
            let request = self.secrets.seal(self.api.post(&[]), attempt.key, attempt.now, attempt.payload);
            let sent = request.send().await;
            self.is_gone.store(sent.as_ref().is_err_and(|failure| failure.status == Some(GONE)), Ordering::Relaxed);
            sent.map_err(classify_by_standard)?;
            Ok(None)
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async { Ok(Check::Untried("a receiver can only be tried by posting to it")) })
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            _ if failure.status == Some(GONE) => {
                "The receiver wants no more webhooks. Remove this sink or, if it is back, run `racemark retry`."
            }
            Reason::Unauthorized => "Check that the receiver has one of `secrets`, and that its clock is right.",
            reason => reason.fix(),
        }
    }
}

/// The scheme has every status retried but one, since a receiver may answer anything while it is being deployed.
fn classify_by_standard(failure: Failure) -> Failure {
    Failure { retryable: failure.status.map_or(failure.retryable, |status| status != GONE), ..failure }
}
