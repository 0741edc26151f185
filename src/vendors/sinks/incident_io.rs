//! Items on the timelines of incident.io's incidents, and the reading of those incidents' alerts.

use std::num::NonZeroU32;

use chrono::{DateTime, Utc};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::routing::Readership;
use super::{
    Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice, TrackerLookup, markup,
};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Method, Reason, Request, Secret};
use crate::vendors::incident::{Alert, Incident, IncidentDetails, Tracker, Visibility};
use crate::vendors::marker::ALERT_KEY_PREFIX;

/// incident.io states no limit.
const MAX_NOTE_BYTES: usize = 4000;

/// The key's limit is 1,200, and lower on some routes.
const REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(600).expect("it is not zero");

/// One full page.
const MAX_ALERTS: usize = 50;

const NEEDED_ROLES: [&str; 2] = ["viewer", "incident_editor"];

/// Items on the timelines of incident.io's incidents.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The default is `https://api.incident.io`.
    url: Option<BaseUrl>,
    /// An API key that can view and edit incidents.
    token: Secret,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Timeline
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let url = self.url.clone().unwrap_or_else(|| BaseUrl::literal("https://api.incident.io"));
        let api = context.api("incident.io", &url).auth(Auth::Bearer(self.token.clone()));
        Box::new(IncidentIo { api: api.budget(context.budget(REQUESTS_PER_MINUTE)) })
    }
}

struct IncidentIo {
    api: Api,
}

#[derive(Deserialize)]
struct Payload<'a> {
    title: &'a str,
    description: &'a str,
    timestamp: &'a str,
}

#[derive(Deserialize)]
struct Item {
    id: String,
    title: String,
    description: Option<String>,
}

impl Adapter for IncidentIo {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        let Some(incident) = topic_notice.incident_id() else { return Vec::new() };
        let key = topic_notice.key_for(incident);
        let item = json!({
            "incident_id": incident,
            "idempotency_key": format!("{ALERT_KEY_PREFIX}{key}"),
            // It takes its place on the timeline where the race was, and not where we found it.
            "timestamp": topic_notice.period().1,
            "title": topic_notice.note().marked(&key).headline,
            "description": topic_notice.note().fit(MAX_NOTE_BYTES, markup::markdown_body),
        });
        vec![topic_notice.editable(key, item)]
    }

    /// A repeated `idempotency_key` gets the first item back, so posting is also how we look.
    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let Payload { title, description, timestamp } = attempt.open()?;
            let item = write(self.api.post(&["v2", "incident_timeline_items"]), attempt.payload).await?;
            if attempt.may_have_arrived && (item.title != title || item.description.as_deref() != Some(description)) {
                let edit = json!({ "title": title, "description": description, "timestamp": timestamp });
                write(self.api.request(Method::PATCH, &["v2", "incident_timeline_items", &item.id]), &edit).await?;
            }
            Ok(Some(item.id))
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        #[derive(Deserialize)]
        struct Shown {
            identity: Identity,
        }
        #[derive(Deserialize)]
        struct Identity {
            roles: Vec<String>,
            #[serde(default)]
            team_roles: Vec<String>,
        }
        Box::pin(async move {
            let Shown { identity } = self.api.get(&["v1", "identity"]).send().await?.json()?;
            let roles = [identity.roles, identity.team_roles].concat();
            match NEEDED_ROLES.into_iter().find(|needed| !roles.iter().any(|role| role == needed)) {
                Some(role) => Err(self.api.fail(Reason::Unauthorized, &format!("says the key lacks the role {role}"))),
                None => Ok(Check::PassedExcept("adding an item to a timeline")),
            }
        })
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            Reason::Unauthorized => "Check `token`, and that the key may view and edit incidents, and view alerts.",
            reason => reason.fix(),
        }
    }

    fn tracker(&self) -> Option<&dyn Tracker> {
        Some(self)
    }
}

async fn write(request: Request<'_>, body: &Value) -> Result<Item, Failure> {
    #[derive(Deserialize)]
    struct Written {
        incident_timeline_item: Item,
    }
    Ok(request.json(body).send().await?.json::<Written>()?.incident_timeline_item)
}

impl Tracker for IncidentIo {
    fn system(&self) -> &'static str {
        Incident::INCIDENT_IO
    }

    fn visibility<'a>(&'a self, incident_id: &'a str) -> BoxFuture<'a, Result<Visibility, Failure>> {
        Box::pin(async move {
            let reply: Value = self.api.get(&["v2", "incidents", incident_id]).send().await?.json()?;
            Ok(Visibility::of(&reply["incident"]["visibility"], "public"))
        })
    }

    fn details<'a>(&'a self, incident_id: &'a str) -> TrackerLookup<'a, IncidentDetails> {
        #[derive(Deserialize)]
        struct Listed {
            incident_alerts: Vec<Link>,
        }
        #[derive(Deserialize)]
        struct Link {
            alert: LinkedAlert,
        }
        #[derive(Deserialize)]
        struct LinkedAlert {
            deduplication_key: Option<String>,
            created_at: Option<DateTime<Utc>>,
            title: Option<String>,
            description: Option<String>,
            source_url: Option<String>,
        }
        Box::pin(async move {
            let request = self.api.get(&["v2", "incident_alerts"]).query("incident_id", incident_id);
            let Listed { incident_alerts } = request.query("page_size", MAX_ALERTS).send().await?.json()?;
            let alerts = incident_alerts.into_iter().take(MAX_ALERTS).map(|Link { alert }| Alert {
                key: alert.deduplication_key,
                created_at: alert.created_at,
                details: json!([alert.title, alert.description, alert.source_url]),
            });
            Ok(Some(IncidentDetails { id: incident_id.to_owned(), alerts: alerts.collect(), is_test: false }))
        })
    }
}
