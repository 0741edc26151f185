//! Notes on the timelines of Datadog's incidents, and events where there is no timeline to write to.
//!
//! The timeline's route is unpublished. Where it is refused, the incident gets a link and the note becomes an event.

use std::num::NonZeroU32;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::paging::{self, Page};
use super::routing::Readership;
use super::{
    Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, Topic, TopicNotice, TrackerLookup,
};
use crate::analysis::trace::text::one_line;
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Reason, Secret};
use crate::vendors::incident::{Alert, Incident, IncidentDetails, Tracker, Visibility};
use crate::vendors::marker::{ALERT_KEY_PREFIX, is_marked};

/// An event's text may have 4,000 characters, with its wrapper. The timeline's limit is not known.
const MAX_NOTE_BYTES: usize = 3950;
const MAX_TITLE_CHARS: usize = 100;
const MAX_TAG_VALUE_CHARS: usize = 150;
const REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(300).expect("it is not zero");

/// How long a new event may take to appear in searches.
const INDEXING_DELAY: Duration = Duration::from_secs(60);

/// Well beyond the last retry.
const EVENT_SEARCH_PERIOD: TimeDelta = TimeDelta::days(7);

/// Notes on Datadog's incidents, and events for all other alerts.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The API of your site. The default is US1's, `https://api.datadoghq.com`.
    url: Option<BaseUrl>,
    /// An API key.
    api_key: Secret,
    /// An application key with `incident_read`, `incident_write` and `events_read`.
    application_key: Secret,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Timeline
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let url = self.url.clone().unwrap_or_else(|| BaseUrl::literal("https://api.datadoghq.com"));
        let api = context
            .api("Datadog", &url)
            .auth(Auth::Header("dd-api-key", self.api_key.clone()))
            .auth(Auth::Header("dd-application-key", self.application_key.clone()))
            .budget(context.budget(REQUESTS_PER_MINUTE));
        Box::new(Datadog { api })
    }
}

struct Datadog {
    api: Api,
}

#[derive(Deserialize)]
struct Payload {
    incident: Option<String>,
    /// What the note's marker holds.
    key: String,
    content: String,
    /// All but its text, which is `content`.
    event: Map<String, Value>,
    link: Option<String>,
}

#[derive(Deserialize)]
struct Document<T> {
    data: T,
    #[serde(default)]
    meta: Value,
}

#[derive(Deserialize)]
struct Resource {
    id: String,
    #[serde(default)]
    attributes: Value,
}

#[derive(Deserialize)]
struct DatadogEvent {
    id_str: Option<String>,
}

impl Adapter for Datadog {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        let incident = topic_notice.incident_id();
        let key = incident.map_or_else(|| topic_notice.key(), |incident| topic_notice.key_for(incident));
        vec![topic_notice.uneditable(key, |key| {
            let content = topic_notice.markdown(key, MAX_NOTE_BYTES);
            let (event, link) = (event(topic_notice, key), topic_notice.notice.link);
            json!({ "incident": incident, "key": key, "content": content, "event": event, "link": link })
        })]
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let payload: Payload = attempt.open()?;
            if let Some(incident) = &payload.incident {
                match self.write_on_timeline(incident, &payload, attempt.may_have_arrived).await {
                    Err(failure) if is_refusal(&failure) => {
                        // An incident that has been made private refuses us too, and everybody can read an event.
                        if self.visibility(incident).await? != Visibility::Public {
                            return Err(self.api.fail(Reason::Rejected, "has made the incident private"));
                        }
                        tracing::warn!(reason = failure.message, "the timeline is refused; posting an event instead");
                    }
                    outcome => return outcome,
                }
                if let Some(link) = &payload.link {
                    match self.attach(incident, link, attempt.may_have_arrived).await {
                        Err(failure) if is_refusal(&failure) => {
                            tracing::warn!(reason = failure.message, "no attachment")
                        }
                        outcome => outcome?,
                    }
                }
            }
            let DatadogEvent { id_str } = self.post_event(payload, attempt).await?;
            Ok(Some(format!("event:{}", id_str.unwrap_or_default())))
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async move {
            // This route takes the API key alone, so that a later refusal is the application key's.
            self.api.get(&["api", "v1", "validate"]).send().await?.json::<Value>()?;
            let refused = |failure: Failure, fix| match failure.reason {
                Reason::Unauthorized => Ok(Check::Failed { failure, fix }),
                _ => Err(failure),
            };
            if let Err(failure) = self.find_event("check", Utc::now()).await {
                let fix = "The site and `api_key` are right. Check `application_key`, and that it has `events_read`.";
                return refused(failure, fix);
            }
            if let Err(failure) = self.api.get(&["api", "v2", "incidents"]).query("page[size]", 1).send().await {
                return refused(failure, "Give `application_key` the scopes `incident_read` and `incident_write`.");
            }
            Ok(Check::PassedExcept("writing on a timeline, which needs `incident_write`"))
        })
    }

    fn wait_after_unknown_outcome(&self) -> Option<Duration> {
        Some(INDEXING_DELAY)
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            Reason::Unauthorized => {
                "Check `api_key` and `application_key`. A key works only in its own region: `url` must be your \
                 site's API, such as https://api.datadoghq.eu or https://api.us5.datadoghq.com."
            }
            reason => reason.fix(),
        }
    }

    fn tracker(&self) -> Option<&dyn Tracker> {
        Some(self)
    }
}

impl Tracker for Datadog {
    fn system(&self) -> &'static str {
        Incident::DATADOG
    }

    fn visibility<'a>(&'a self, incident_id: &'a str) -> BoxFuture<'a, Result<Visibility, Failure>> {
        Box::pin(async move {
            let incident = self.incident(incident_id).await?;
            Ok(Visibility::of(&incident.attributes["visibility"], "organization"))
        })
    }

    fn details<'a>(&'a self, incident_id: &'a str) -> TrackerLookup<'a, IncidentDetails> {
        Box::pin(async move {
            let Resource { id, attributes } = self.incident(incident_id).await?;
            let times = ["customer_impact_start", "detected", "created"];
            let created_at = times.iter().filter_map(|name| attributes[name].as_str()?.parse().ok()).min();
            let fields = attributes["fields"].as_object().into_iter().flatten();
            let details = fields.map(|(name, field)| (name.as_str(), field["value"].clone())).collect();
            let alerts = vec![Alert { key: None, created_at, details }];
            Ok(Some(IncidentDetails { id, alerts, is_test: attributes["is_test"] == true }))
        })
    }
}

impl Datadog {
    async fn incident(&self, id: &str) -> Result<Resource, Failure> {
        Ok(self.api.get(&["api", "v2", "incidents", id]).send().await?.json::<Document<_>>()?.data)
    }

    async fn write_on_timeline(&self, incident: &str, payload: &Payload, look_first: bool) -> Sent {
        let path = &["api", "v2", "incidents", incident, "timeline"];
        let page = |offset: Option<String>| async move {
            let request = offset.iter().fold(self.api.get(path), |request, at| request.query("page[offset]", at));
            let Document::<Vec<Resource>> { data, meta } = request.send().await?.json()?;
            // Datadog gives a next offset even on the last page, which is known by being empty.
            let next = meta["pagination"]["next_offset"].as_u64().filter(|_| !data.is_empty());
            Ok(Page { items: data, next: next.map(|offset| offset.to_string()) })
        };
        // The text has been seen under both names.
        let is_ours = |cell: &Resource| {
            ["content", "message"].iter().any(|name| is_marked(cell.attributes["content"][name].as_str(), &payload.key))
        };
        if look_first && let Some(cell) = paging::find(&self.api, page, is_ours).await? {
            return Ok(Some(cell.id));
        }
        let attributes = json!({ "cell_type": "markdown", "content": { "content": payload.content } });
        let cell = json!({ "data": { "type": "incident_timeline_cells", "attributes": attributes } });
        Ok(Some(self.api.post(path).json(&cell).send().await?.json::<Document<Resource>>()?.data.id))
    }

    async fn attach(&self, incident: &str, link: &str, look_first: bool) -> Result<(), Failure> {
        let path = ["api", "v2", "incidents", incident, "attachments"];
        if look_first {
            let attached: Vec<Resource> = self.api.get(&path).send().await?.json::<Document<_>>()?.data;
            if attached.iter().any(|other| other.attributes["attachment"]["documentUrl"] == link) {
                return Ok(());
            }
        }
        let attachment = json!({ "documentUrl": link, "title": "racemark: evidence" });
        let attributes = json!({ "attachment_type": "link", "attachment": attachment });
        let body = json!({ "data": { "type": "incident_attachments", "attributes": attributes } });
        self.api.post(&path).json(&body).send().await.map(drop)
    }

    async fn post_event(&self, payload: Payload, attempt: SendAttempt<'_>) -> Result<DatadogEvent, Failure> {
        #[derive(Deserialize)]
        struct Posted {
            event: DatadogEvent,
        }
        let Payload { key, content, mut event, .. } = payload;
        if attempt.may_have_arrived
            && let Some(earlier) = self.find_event(&key, attempt.now).await?
        {
            return Ok(earlier);
        }
        event.insert("text".into(), format!("%%% \n{content}\n %%%").into());
        Ok(self.api.post(&["api", "v1", "events"]).json(&event).send().await?.json::<Posted>()?.event)
    }

    async fn find_event(&self, key: &str, now: DateTime<Utc>) -> Result<Option<DatadogEvent>, Failure> {
        #[derive(Deserialize)]
        struct Listed {
            events: Vec<DatadogEvent>,
        }
        let request = self.api.get(&["api", "v1", "events"]).query("tags", id_tag(key)).query("unaggregated", true);
        let request =
            request.query("start", (now - EVENT_SEARCH_PERIOD).timestamp()).query("end", now.timestamp() + 60);
        Ok(request.send().await?.json::<Listed>()?.events.pop())
    }
}

/// It has no `date_happened`, which Datadog refuses once it is 18 hours old.
fn event(topic_notice: &TopicNotice<'_>, key: &str) -> Value {
    let mut tags =
        vec!["source:racemark".to_owned(), id_tag(key), format!("verdict:{}", topic_notice.notice.report.verdict)];
    tags.extend(topic_notice.notice.services.first().map(|service| {
        let is_allowed = |c: &char| c.is_alphanumeric() || "-./".contains(*c);
        let value = service.chars().take(MAX_TAG_VALUE_CHARS).map(|c| if is_allowed(&c) { c } else { '_' });
        format!("service:{}", value.collect::<String>())
    }));
    let title = topic_notice.note().marked(key).headline;
    json!({
        "title": one_line(&title, MAX_TITLE_CHARS),
        "alert_type": if topic_notice.topic == Topic::Findings { "warning" } else { "info" },
        "aggregation_key": format!("{ALERT_KEY_PREFIX}{key}"),
        "tags": tags,
    })
}

fn id_tag(key: &str) -> String {
    format!("racemark_id:{key}")
}

/// Whether the route is closed to us, as against failing for now.
fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.status, Some(400 | 403 | 404 | 405))
}
