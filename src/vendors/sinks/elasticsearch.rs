//! OCSF findings as documents in Elasticsearch or OpenSearch.

use chrono::{DateTime, SecondsFormat};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::routing::Readership;
use super::{Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Reason, Secret};

const DEFAULT_INDEX: &str = "racemark-findings";

/// OCSF findings in an index or data stream of Elasticsearch or OpenSearch.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The cluster's address.
    url: BaseUrl,
    /// The index or data stream. The default is `racemark-findings`.
    index: Option<String>,
    /// An API key in its encoded form or, with `user`, a password.
    token: Option<Secret>,
    /// The user whose password `token` is.
    user: Option<String>,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Siem
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let api = context.api("The search cluster", &self.url.without_suffix("/_bulk"));
        let api = match (self.user.clone(), self.token.clone()) {
            (Some(user), Some(password)) => api.auth(Auth::Basic(user, password)),
            (None, Some(key)) => api.auth(Auth::Prefixed("ApiKey ", key)),
            (_, None) => api,
        };
        Box::new(Cluster { api, index: self.index.as_deref().unwrap_or(DEFAULT_INDEX).to_owned() })
    }
}

struct Cluster {
    api: Api,
    index: String,
}

/// Its HTTP status is 200 even if the one item failed.
#[derive(Deserialize)]
struct BulkReply {
    items: [Item; 1],
}

#[derive(Deserialize)]
struct Item {
    create: ItemOutcome,
}

#[derive(Deserialize)]
struct ItemOutcome {
    status: u16,
    #[serde(default)]
    error: Value,
    /// `used` if a data stream set the document aside, which it reports as a success.
    failure_store: Option<String>,
}

impl Adapter for Cluster {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        let mut messages = topic_notice.ocsf_messages();
        // Data streams need it, although OCSF has no such attribute.
        for Message { payload, .. } in &mut messages {
            let time = payload["time"].as_i64().and_then(DateTime::from_timestamp_millis).unwrap_or_default();
            payload["@timestamp"] = time.to_rfc3339_opts(SecondsFormat::Millis, true).into();
        }
        messages
    }

    /// `create` refuses an id that exists, so there is no need to look first.
    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let action = json!({ "create": { "_index": self.index, "_id": attempt.key } });
            let lines = format!("{action}\n{}\n", attempt.payload);
            let reply = self.api.post(&["_bulk"]).body("application/x-ndjson", lines).send().await?;
            let BulkReply { items: [Item { create: ItemOutcome { status, error, failure_store } }] } = reply.json()?;
            if failure_store.as_deref() == Some("used") {
                let cause = format!("could not index the document, and put it in {}::failures", self.index);
                return Err(self.api.fail(Reason::Rejected, &cause));
            }
            let reason = match status {
                200..=299 | 409 => return Ok(Some(attempt.key.to_owned())),
                401 | 403 => Reason::Unauthorized,
                404 => Reason::NotFound,
                429 => Reason::Throttled,
                500.. => Reason::Unavailable,
                _ => Reason::Rejected,
            };
            let why = error["reason"].as_str().unwrap_or("it gave no reason");
            Err(self.api.fail(reason, &format!("refused the document with {status}: {why}")))
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async move {
            let passed = Check::PassedExcept("adding a document, which needs `create_doc` and a mapping that fits");
            match self.api.get(&[]).send().await {
                Ok(reply) if reply.json::<Value>()?["version"].is_object() => Ok(passed),
                Ok(_) => Err(self.api.fail(Reason::BadReply, "did not give its version")),
                // It knows who we are. Credentials that may only write cannot ask for more.
                Err(failure) if failure.status == Some(403) && failure.has_code(&["security_exception"]) => Ok(passed),
                Err(failure) => Err(failure),
            }
        })
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            Reason::Unauthorized => "Check `token` and `user`, and that they have `create_doc` on the index.",
            Reason::NotFound => "Check `url`, and create the index or allow it to be created automatically.",
            Reason::Rejected => "Check the name in `index`, and that its mapping fits OCSF; a new index always does.",
            reason => reason.fix(),
        }
    }
}
