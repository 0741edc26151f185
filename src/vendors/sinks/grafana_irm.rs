//! Notes on the timelines of Grafana IRM's incidents.

use std::num::NonZeroU32;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::message::NotePayload;
use super::paging::{self, Page};
use super::routing::Readership;
use super::{Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Reason, Secret};
use crate::vendors::incident::{Incident, Tracker, Visibility};
use crate::vendors::marker::is_marked;

// Grafana states neither limit.
const MAX_NOTE_BYTES: usize = 4000;
const REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(300).expect("it is not zero");

const DEFAULT_PLUGIN: &str = "grafana-irm-app";
const PAGE_SIZE: usize = 50;

/// Notes on the timelines of Grafana IRM's incidents.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The stack's address, such as `https://example.grafana.net`.
    url: BaseUrl,
    /// The token of a service account with the Editor role.
    token: Secret,
    /// The plugin's id. The default is `grafana-irm-app`; older stacks have `grafana-incident-app`.
    plugin: Option<String>,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Timeline
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let api = context.api("Grafana IRM", &self.url).auth(Auth::Bearer(self.token.clone()));
        let plugin = self.plugin.as_deref().unwrap_or(DEFAULT_PLUGIN).to_owned();
        Box::new(Irm { api: api.budget(context.budget(REQUESTS_PER_MINUTE)), plugin })
    }
}

struct Irm {
    api: Api,
    plugin: String,
}

#[derive(Deserialize)]
struct Activity {
    #[serde(rename = "activityItemID")]
    id: String,
    body: Option<String>,
}

impl Adapter for Irm {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        Vec::from_iter(topic_notice.editable_note(|key| topic_notice.markdown(key, MAX_NOTE_BYTES)))
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let NotePayload { incident, content } = attempt.open()?;
            let earlier = if attempt.may_have_arrived { self.find_note(incident, attempt.key).await? } else { None };
            let Some(Activity { id, body }) = earlier else { return self.add_note(incident, content).await };
            if body.as_deref() != Some(content) {
                let edit = json!({ "incidentID": incident, "activityItemID": id, "body": content });
                self.call::<IgnoredAny>("ActivityService.UpdateActivityBody", edit).await?;
            }
            Ok(Some(id))
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async move {
            let query = json!({ "query": { "limit": 1, "orderDirection": "DESC", "orderField": "createdTime" } });
            self.call::<IgnoredAny>("IncidentsService.QueryIncidentPreviews", query).await?;
            Ok(Check::PassedExcept("adding a note, which needs the Editor role"))
        })
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            Reason::Unauthorized => "Check that `token` is an Editor service account's, of the stack in `url`.",
            Reason::NotFound => "Check that IRM is installed; on older stacks, set `plugin` to grafana-incident-app.",
            reason => reason.fix(),
        }
    }

    fn tracker(&self) -> Option<&dyn Tracker> {
        Some(self)
    }
}

impl Tracker for Irm {
    fn system(&self) -> &'static str {
        Incident::GRAFANA_IRM
    }

    fn visibility<'a>(&'a self, incident_id: &'a str) -> BoxFuture<'a, Result<Visibility, Failure>> {
        Box::pin(async move {
            let reply: Value = self.call("IncidentsService.GetIncident", json!({ "incidentID": incident_id })).await?;
            Ok(Visibility::of(&reply["incident"]["incidentType"], "internal"))
        })
    }
}

impl Irm {
    async fn add_note(&self, incident: &str, body: &str) -> Sent {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Added {
            activity_item: Activity,
        }
        let note = json!({ "incidentID": incident, "activityKind": "userNote", "body": body });
        Ok(Some(self.call::<Added>("ActivityService.AddActivity", note).await?.activity_item.id))
    }

    async fn find_note(&self, incident: &str, key: &str) -> Result<Option<Activity>, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Listed {
            activity_items: Option<Vec<Activity>>,
            cursor: Cursor,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cursor {
            next_value: Option<String>,
            has_more: bool,
        }
        let query = &json!({ "incidentID": incident, "limit": PAGE_SIZE, "orderDirection": "DESC", "activityKind": ["userNote"] });
        let page = |after: Option<String>| async move {
            let cursor = json!({ "hasMore": after.is_some(), "nextValue": after.unwrap_or_default() });
            let Listed { activity_items, cursor } =
                self.call("ActivityService.QueryActivity", json!({ "query": query, "cursor": cursor })).await?;
            let next = cursor.has_more.then(|| cursor.next_value.unwrap_or_default());
            Ok(Page { items: activity_items.unwrap_or_default(), next })
        };
        paging::find(&self.api, page, |activity| is_marked(activity.body.as_deref(), key)).await
    }

    /// Every call is a POST, and may fail with a 200.
    async fn call<T: DeserializeOwned>(&self, method: &str, request: Value) -> Result<T, Failure> {
        let path = ["api", "plugins", &self.plugin, "resources", "api", "v1", method];
        let reply = self.api.post(&path).json(&request).send().await?;
        match reply.json::<Value>()?["error"].as_str() {
            None | Some("") => reply.json(),
            Some(error) => Err(self.api.fail(Reason::Rejected, &format!("answered with an error: {error}"))),
        }
    }
}
