//! Notes on PagerDuty incidents, and the reading of those incidents' alerts.

use std::num::NonZeroU32;

use chrono::{DateTime, Utc};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::message::NotePayload;
use super::routing::Readership;
use super::{
    Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice, TrackerLookup,
};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Method, Reason, Secret};
use crate::vendors::incident::{Alert, Incident, IncidentDetails, Tracker};
use crate::vendors::marker::is_marked;

/// PagerDuty states no limit. This much can still be read on a phone.
const MAX_NOTE_BYTES: usize = 4000;

/// The key's limit is 960, and the key is seldom ours alone.
const REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(800).expect("it is not zero");

/// One full page, oldest first: the first alerts are the ones nearest to the cause.
const MAX_ALERTS: usize = 100;
const MAX_MERGES: usize = 3;

/// Notes on PagerDuty incidents.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The default is `https://api.pagerduty.com`; in the EU, use `https://api.eu.pagerduty.com`.
    url: Option<BaseUrl>,
    /// A REST API key that can read incidents and write notes.
    token: Secret,
    /// The email address of the account's user in whose name the notes appear.
    #[schemars(with = "String")]
    from: Email,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Email(String);

impl TryFrom<String> for Email {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_address = text.contains('@') && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_address.then_some(Self(text)).ok_or("expected the email address of a user of the PagerDuty account")
    }
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Timeline
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let url = self.url.clone().unwrap_or_else(|| BaseUrl::literal("https://api.pagerduty.com"));
        let api = context
            .api("PagerDuty", &url)
            .auth(Auth::Prefixed("Token token=", self.token.clone()))
            .header("accept", "application/vnd.pagerduty+json;version=2")
            .header("from", &self.from.0)
            .budget(context.budget(REQUESTS_PER_MINUTE));
        Box::new(PagerDuty { api, from: self.from.0.clone() })
    }
}

struct PagerDuty {
    api: Api,
    from: String,
}

#[derive(Deserialize)]
struct Note {
    id: String,
    content: Option<String>,
}

impl Adapter for PagerDuty {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        Vec::from_iter(topic_notice.editable_note(|key| topic_notice.text(key, MAX_NOTE_BYTES)))
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let NotePayload { incident, content } = attempt.open()?;
            let earlier = if attempt.may_have_arrived { self.find_note(incident, attempt.key).await? } else { None };
            let request = match earlier {
                Some(note) if note.content.as_deref() == Some(content) => return Ok(Some(note.id)),
                Some(note) => self.api.request(Method::PUT, &["incidents", incident, "notes", &note.id]),
                None => self.api.post(&["incidents", incident, "notes"]),
            };
            #[derive(Deserialize)]
            struct Written {
                note: Note,
            }
            let reply = request.json(&json!({ "note": { "content": content } })).send().await?;
            Ok(Some(reply.json::<Written>()?.note.id))
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async move {
            self.first_incident(&[]).await?;
            match self.has_user(&self.from).await {
                Ok(true) => Ok(Check::PassedExcept("adding a note, which a read-only key cannot")),
                Ok(false) => Err(self.api.fail(Reason::Rejected, &format!("has no user {}", self.from))),
                Err(failure) if failure.status == Some(403) => {
                    Ok(Check::PassedExcept("adding a note, which a read-only key cannot; and whether `from` is a user"))
                }
                Err(failure) => Err(failure),
            }
        })
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            Reason::Unauthorized if failure.status == Some(403) => {
                "The key is of this region but may not do this: it must read incidents and write notes."
            }
            Reason::Unauthorized => {
                "Check that `token` is a REST API key, not an integration key. If it is, the region is wrong: \
                 `url` is https://api.pagerduty.com for the US, and https://api.eu.pagerduty.com for the EU."
            }
            Reason::Rejected => "Check that `from` is the email address of a user of this PagerDuty account.",
            Reason::NotFound => "Check that the incident is in this key's account, and that `url` is its region.",
            reason => reason.fix(),
        }
    }

    fn tracker(&self) -> Option<&dyn Tracker> {
        Some(self)
    }
}

impl Tracker for PagerDuty {
    fn system(&self) -> &'static str {
        Incident::PAGERDUTY
    }

    fn details<'a>(&'a self, incident_id: &'a str) -> TrackerLookup<'a, IncidentDetails> {
        Box::pin(async move {
            let mut details = self.alerts_of(incident_id.to_owned()).await?;
            // Merging an incident moves its alerts to the one that survives, which is also where people will look.
            for _ in 0..MAX_MERGES {
                let survivor = if details.alerts.is_empty() { self.merged_into(&details.id).await } else { None };
                let Some(survivor) = survivor else { break };
                details = self.alerts_of(survivor).await?;
            }
            Ok(Some(details))
        })
    }

    fn find<'a>(&'a self, alert_key: &'a str) -> Option<TrackerLookup<'a, String>> {
        // The key comes back with every recurrence, so a resolved incident is an earlier one.
        let filter = [("incident_key", alert_key), ("statuses[]", "triggered"), ("statuses[]", "acknowledged")];
        Some(Box::pin(async move { self.first_incident(&filter).await }))
    }
}

impl PagerDuty {
    /// The id of the newest incident that passes the filter.
    async fn first_incident(&self, filter: &[(&str, &str)]) -> Result<Option<String>, Failure> {
        #[derive(Deserialize)]
        struct Listed {
            incidents: Vec<Reference>,
        }
        #[derive(Deserialize)]
        struct Reference {
            id: String,
        }
        let request = self.api.get(&["incidents"]).query("limit", 1).query("sort_by", "created_at:desc");
        let request = filter.iter().fold(request, |request, (name, value)| request.query(name, value));
        let Listed { incidents } = request.send().await?.json()?;
        Ok(incidents.into_iter().next().map(|incident| incident.id))
    }

    async fn has_user(&self, email: &str) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Listed {
            users: Vec<User>,
        }
        #[derive(Deserialize)]
        struct User {
            email: String,
        }
        let Listed { users } =
            self.api.get(&["users"]).query("query", email).query("limit", 100).send().await?.json()?;
        Ok(users.iter().any(|user| user.email.eq_ignore_ascii_case(email)))
    }

    async fn find_note(&self, incident: &str, key: &str) -> Result<Option<Note>, Failure> {
        #[derive(Deserialize)]
        struct Listed {
            notes: Vec<Note>,
        }
        let Listed { notes } = self.api.get(&["incidents", incident, "notes"]).send().await?.json()?;
        Ok(notes.into_iter().find(|note| is_marked(note.content.as_deref(), key)))
    }

    async fn alerts_of(&self, id: String) -> Result<IncidentDetails, Failure> {
        #[derive(Deserialize)]
        struct Listed {
            alerts: Vec<ListedAlert>,
        }
        #[derive(Deserialize)]
        struct ListedAlert {
            alert_key: Option<String>,
            created_at: Option<DateTime<Utc>>,
            summary: Option<Value>,
            body: Option<Value>,
        }
        let request = self.api.get(&["incidents", &id, "alerts"]);
        let Listed { alerts } =
            request.query("limit", MAX_ALERTS).query("sort_by", "created_at:asc").send().await?.json()?;
        let alerts = alerts.into_iter().take(MAX_ALERTS).map(|alert| Alert {
            key: alert.alert_key,
            created_at: alert.created_at,
            details: json!([alert.body, alert.summary]),
        });
        Ok(IncidentDetails { id, alerts: alerts.collect(), is_test: false })
    }

    /// A failure counts as "not merged": the note is still of use where it was asked for.
    async fn merged_into(&self, id: &str) -> Option<String> {
        let reply: Value = self.api.get(&["incidents", id]).send().await.ok()?.json().ok()?;
        reply.pointer("/incident/resolve_reason/incident/id")?.as_str().map(str::to_owned)
    }
}
