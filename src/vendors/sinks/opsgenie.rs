//! Notes on the alerts of Opsgenie, and of Jira Service Management (JSM), which took its place.

use std::num::NonZeroU32;
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::{self, Page};
use super::routing::Readership;
use super::{
    Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice, TrackerLookup, markup,
};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Method, Reason, Request, Secret};
use crate::vendors::incident::{Incident, Tracker};
use crate::vendors::marker::is_marked;

/// Before escaping, which cannot take it past the limit of 25,000 characters.
const MAX_NOTE_BYTES: usize = 4000;
const REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(300).expect("it is not zero");
const PAGE_SIZE: usize = 100;

/// How long a note may stay in Opsgenie's queue, unlisted.
const QUEUE_DELAY: Duration = Duration::from_secs(30);

/// Notes on the alerts of Opsgenie or Jira Service Management.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The default is `https://api.opsgenie.com`. For JSM, use `https://api.atlassian.com/jsm/ops/api/CLOUD_ID` with
    /// `user`.
    url: Option<BaseUrl>,
    /// An API integration's key or, with `user`, an Atlassian API token.
    token: Secret,
    /// For JSM's REST API, the email address whose API token `token` is.
    user: Option<String>,
}

/// Three APIs with one shape.
#[derive(Clone, Copy, PartialEq)]
enum Product {
    Opsgenie,
    /// It can only be written to.
    JsmIntegration,
    JsmRest,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Timeline
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let url = self.url.clone().unwrap_or_else(|| BaseUrl::literal("https://api.opsgenie.com"));
        let (vendor, product) = match url.path() {
            path if path.contains("/jsm/ops/integration") => ("JSM", Product::JsmIntegration),
            path if path.contains("/jsm/ops/api") => ("JSM", Product::JsmRest),
            _ => ("Opsgenie", Product::Opsgenie),
        };
        let auth = match self.user.clone() {
            Some(user) => Auth::Basic(user, self.token.clone()),
            None => Auth::Prefixed("GenieKey ", self.token.clone()),
        };
        let api = context.api(vendor, &url.without_suffix("/v2").without_suffix("/v1")).auth(auth);
        Box::new(Opsgenie { api: api.budget(context.budget(REQUESTS_PER_MINUTE)), product })
    }
}

struct Opsgenie {
    api: Api,
    product: Product,
}

#[derive(Deserialize)]
struct Payload<'a> {
    alert: &'a str,
    /// What the note's marker holds.
    key: &'a str,
    note: &'a str,
}

impl Adapter for Opsgenie {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        let Some(alert) = topic_notice.incident_id() else { return Vec::new() };
        vec![topic_notice.uneditable(
            topic_notice.key_for(alert),
            |key| json!({ "alert": alert, "key": key, "note": markup::entities(&topic_notice.text(key, MAX_NOTE_BYTES)) }),
        )]
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let Payload { alert, key, note } = attempt.open()?;
            if attempt.may_have_arrived && self.can_be_read() && self.has_note(alert, key).await? {
                return Ok(None);
            }
            let body = match self.product {
                Product::JsmRest => json!({ "note": note }),
                _ => json!({ "note": note, "user": "racemark", "source": "racemark" }),
            };
            let reply: Value = self.alerts(Method::POST, &[alert, "notes"]).json(&body).send().await?.json()?;
            // An error has a `requestId` too.
            match (reply["requestId"].as_str().filter(|_| reply["result"].is_string()), reply["id"].as_str()) {
                (Some(request), _) => self.follow_up(request).await.map(|()| Some(request.to_owned())),
                (None, Some(note)) => Ok(Some(note.to_owned())),
                (None, None) => Err(self.api.fail(Reason::BadReply, "did not say that it took the note")),
            }
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async move {
            if !self.can_be_read() {
                return Ok(Check::Untried(
                    "JSM's integration API can only be written to, so it cannot find Alertmanager's or Grafana's alerts",
                ));
            }
            self.alerts(Method::GET, &[]).query("limit", 1).send().await?.json::<Value>()?;
            Ok(Check::PassedExcept("adding a note, which needs the right to update alerts"))
        })
    }

    fn wait_after_unknown_outcome(&self) -> Option<Duration> {
        self.can_be_read().then_some(QUEUE_DELAY)
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.status {
            Some(401) if self.product == Product::Opsgenie => {
                "Check `token`. If it is right, the region is wrong: `url` is https://api.opsgenie.com for the US, \
                 and https://api.eu.opsgenie.com for the EU."
            }
            Some(403) => "The key is known here but may not do this: give it Read and Create and Update access.",
            _ => failure.reason.fix(),
        }
    }

    fn tracker(&self) -> Option<&dyn Tracker> {
        Some(self)
    }
}

impl Tracker for Opsgenie {
    fn system(&self) -> &'static str {
        Incident::OPSGENIE
    }

    fn find<'a>(&'a self, alert_key: &'a str) -> Option<TrackerLookup<'a, String>> {
        Some(Box::pin(self.open_alert(alert_key)))
    }
}

impl Opsgenie {
    fn can_be_read(&self) -> bool {
        self.product != Product::JsmIntegration
    }

    fn alerts(&self, method: Method, path: &[&str]) -> Request<'_> {
        let version = if self.product == Product::JsmRest { "v1" } else { "v2" };
        self.api.request(method, &[&[version, "alerts"], path].concat())
    }

    async fn open_alert(&self, alias: &str) -> Result<Option<String>, Failure> {
        let request = match self.product {
            Product::Opsgenie => self.alerts(Method::GET, &[alias]).query("identifierType", "alias"),
            Product::JsmRest => self.alerts(Method::GET, &["alias"]).query("alias", alias),
            Product::JsmIntegration => {
                let cause = "cannot find an alert by its alias through the integration API; set `url` to the REST API";
                return Err(self.api.fail(Reason::BadRequest, cause));
            }
        };
        let reply: Value = match request.send().await {
            Err(failure) if failure.status == Some(404) => return Ok(None),
            reply => reply?.json()?,
        };
        let alert = if self.product == Product::Opsgenie { &reply["data"] } else { &reply };
        // The alias comes back with every recurrence, so a closed alert is an earlier one.
        Ok(alert["id"].as_str().filter(|_| alert["status"] != "closed").map(str::to_owned))
    }

    /// A 202 only means that the note was queued. Its status may not be known yet, and then we do not wait for it.
    async fn follow_up(&self, request: &str) -> Result<(), Failure> {
        let reply = self.alerts(Method::GET, &["requests", request]).send().await;
        match reply.and_then(|reply| reply.json::<Value>()) {
            Ok(status) if status["data"]["isSuccess"] == false => {
                Err(self.api.fail(Reason::Rejected, &format!("dropped the note: {}", status["data"]["status"])))
            }
            _ => Ok(()),
        }
    }

    async fn has_note(&self, alert: &str, key: &str) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Listed {
            #[serde(alias = "values")]
            data: Vec<Value>,
            #[serde(default, alias = "links")]
            paging: Value,
        }
        let cursor_name = if self.product == Product::JsmRest { "after" } else { "offset" };
        let page = |cursor: Option<String>| async move {
            let request = self.alerts(Method::GET, &[alert, "notes"]).query("limit", PAGE_SIZE);
            let request = request.query_if_some("size", (self.product == Product::JsmRest).then_some(PAGE_SIZE));
            let request = cursor.iter().fold(request, |request, cursor| request.query(cursor_name, cursor));
            let Listed { data, paging } = request.send().await?.json()?;
            // Only the cursor is taken from the link: our key goes to no address that a reply names.
            let query = paging["next"].as_str().map(|link| link.split_once('?').unwrap_or_default().1.as_bytes());
            let cursor = |query| url::form_urlencoded::parse(query).find(|(name, _)| name == cursor_name);
            Ok(Page { items: data, next: query.map(|query| cursor(query).unwrap_or_default().1.into_owned()) })
        };
        Ok(paging::find(&self.api, page, |note| is_marked(note["note"].as_str(), key)).await?.is_some())
    }
}
