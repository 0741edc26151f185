//! OCSF findings for Splunk's HTTP Event Collector.

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::routing::Readership;
use super::{Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Reason, Secret};

const PATH: [&str; 3] = ["services", "collector", "event"];
const DEFAULT_SOURCETYPE: &str = "ocsf:detection_finding";

/// Taken, although with the last two the collector warns that it is nearly full.
const TAKEN: [u32; 3] = [0, 24, 25];
const NO_DATA: &str = "5";
const WRONG_INDEX: &str = "7";

/// OCSF findings for Splunk's HTTP Event Collector.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The collector's address, such as `https://splunk.example.com:8088`.
    url: BaseUrl,
    /// The collector's token.
    token: Secret,
    /// An index that the token may use. The default is the token's own.
    index: Option<String>,
    /// The default is `ocsf:detection_finding`.
    sourcetype: Option<String>,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Siem
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let url = self.url.without_suffix("/event").without_suffix("/services/collector");
        let api = context.api("Splunk", &url).auth(Auth::Prefixed("Splunk ", self.token.clone()));
        Box::new(Collector {
            // A token with indexer acknowledgement needs a channel, and any other ignores it.
            api: api.header("x-splunk-request-channel", &Uuid::new_v4().to_string()),
            index: self.index.clone(),
            sourcetype: self.sourcetype.as_deref().unwrap_or(DEFAULT_SOURCETYPE).to_owned(),
        })
    }
}

struct Collector {
    api: Api,
    index: Option<String>,
    sourcetype: String,
}

#[derive(Deserialize)]
struct SplunkReply {
    code: u32,
    text: Option<String>,
}

impl Adapter for Collector {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        topic_notice.ocsf_messages()
    }

    /// The collector can be neither searched nor told of a repeat, and a SIEM would rather have a finding twice
    /// than not at all. A repeat has the same `metadata.uid`.
    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let mut envelope = json!({
                "time": attempt.payload["time"].as_f64().map(|millis| millis / 1000.0),
                "source": "racemark",
                "sourcetype": self.sourcetype,
                "event": attempt.payload,
            });
            if let Some(index) = &self.index {
                envelope["index"] = index.as_str().into();
            }
            let SplunkReply { code, text } = self.api.post(&PATH).json(&envelope).send().await?.json()?;
            if !TAKEN.contains(&code) {
                return Err(self
                    .api
                    .fail(Reason::Rejected, &format!("gave code {code}: {}", text.unwrap_or_default())));
            }
            Ok(None)
        })
    }

    /// Only this route checks the token, which it does before it finds that the request holds no event.
    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async move {
            let passed = Check::PassedExcept("adding an event, and whether the token may use the index");
            match self.api.post(&PATH).body("application/json", "").send().await {
                Err(failure) if failure.has_code(&[NO_DATA]) => Ok(passed),
                outcome => outcome?.json::<SplunkReply>().map(|_| passed),
            }
        })
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            _ if failure.has_code(&[WRONG_INDEX]) => "Set `index` to one that the token may use, or leave it out.",
            Reason::Unauthorized => "Check that `token` is an enabled token of this HTTP Event Collector.",
            Reason::NotFound | Reason::Redirected | Reason::BadReply => {
                "Set `url` to the HTTP Event Collector, usually on port 8088, and not to Splunk Web."
            }
            reason => reason.fix(),
        }
    }
}
