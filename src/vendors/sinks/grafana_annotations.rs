//! Annotations on Grafana's graphs, over the time of the race.

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::markup::entities;
use super::routing::Readership;
use super::{Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice};
use crate::vendors::http::{Api, Auth, BaseUrl, Failure, Method, Reason, Secret};

/// It is shown in a tooltip.
const MAX_NOTE_BYTES: usize = 2000;

/// Grafana allows 100 characters a tag, and 500 bytes for all of them.
const MAX_TAG_VALUE_CHARS: usize = 60;

/// Annotations on Grafana's graphs.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Grafana's address.
    url: BaseUrl,
    /// A service account's token that can create, read and write annotations.
    token: Secret,
    /// The dashboard to put them on, which must exist. Without it, an annotation belongs to the whole organisation.
    dashboard_uid: Option<String>,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Timeline
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        let api = context.api("Grafana", &self.url).auth(Auth::Bearer(self.token.clone()));
        Box::new(Grafana { api, dashboard_uid: self.dashboard_uid.clone() })
    }
}

struct Grafana {
    api: Api,
    dashboard_uid: Option<String>,
}

#[derive(Deserialize)]
struct Annotation {
    id: u64,
}

impl Adapter for Grafana {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        let (key, (start, end)) = (topic_notice.key(), topic_notice.period());
        let mut tags =
            vec!["racemark".to_owned(), id_tag(&key), tag("verdict", &topic_notice.notice.report.verdict.to_string())];
        tags.extend(topic_notice.notice.services.first().map(|service| tag("service", service)));
        let mut annotation = json!({
            "time": start.timestamp_millis(),
            "timeEnd": end.timestamp_millis(),
            "tags": tags,
            "text": as_html(&topic_notice.text(&key, MAX_NOTE_BYTES), topic_notice.notice.link),
        });
        if let Some(uid) = &self.dashboard_uid {
            annotation["dashboardUID"] = uid.as_str().into();
        }
        vec![topic_notice.editable(key, annotation)]
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let earlier = if attempt.may_have_arrived { self.find(attempt.key).await? } else { None };
            if let Some(id) = earlier.map(|annotation| annotation.id.to_string()) {
                self.api.request(Method::PATCH, &["api", "annotations", &id]).json(attempt.payload).send().await?;
                return Ok(Some(id));
            }
            // Grafana takes a post for a dashboard that it does not have, and shows it to the whole organisation.
            if let Some(uid) = attempt.payload["dashboardUID"].as_str() {
                self.try_listing(Some(uid)).await?;
            }
            let reply = self.api.post(&["api", "annotations"]).json(attempt.payload).send().await?;
            Ok(Some(reply.json::<Annotation>()?.id.to_string()))
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(async move {
            self.try_listing(self.dashboard_uid.as_deref()).await?;
            Ok(Check::PassedExcept("adding an annotation, which needs `annotations:create` and `annotations:write`"))
        })
    }

    fn fix(&self, failure: &Failure) -> &'static str {
        match failure.reason {
            Reason::Rejected if self.dashboard_uid.is_some() => {
                "Check that `dashboard_uid` is what follows /d/ in the address of one of this Grafana's dashboards."
            }
            reason => reason.fix(),
        }
    }
}

impl Grafana {
    /// Fails for a dashboard that does not exist, and needs no right to read dashboards.
    async fn try_listing(&self, dashboard_uid: Option<&str>) -> Result<(), Failure> {
        // Without the type it lists alerts' history too, which may have no ids.
        let mut request = self.api.get(&["api", "annotations"]).query("type", "annotation").query("limit", 1);
        if let Some(uid) = dashboard_uid {
            request = request.query("dashboardUID", uid);
        }
        request.send().await?.json::<Vec<Annotation>>().map(drop)
    }

    async fn find(&self, key: &str) -> Result<Option<Annotation>, Failure> {
        let request = self.api.get(&["api", "annotations"]).query("type", "annotation").query("tags", id_tag(key));
        Ok(request.send().await?.json::<Vec<Annotation>>()?.pop())
    }
}

fn id_tag(key: &str) -> String {
    tag("racemark_id", key)
}

/// Grafana drops whatever follows a tag's second colon.
fn tag(name: &str, value: &str) -> String {
    format!("{name}:{}", value.replace(':', "_").chars().take(MAX_TAG_VALUE_CHARS).collect::<String>())
}

/// Grafana shows the text as HTML and keeps images, which would call out from a responder's browser.
fn as_html(note: &str, link: Option<&str>) -> String {
    let html = escape(note.trim_end()).replace('\n', "<br>");
    match link.map(escape).and_then(|link| Some((html.strip_suffix(&link)?, link))) {
        Some((before, link)) => format!(r#"{before}<a href="{link}">{link}</a>"#),
        None => html,
    }
}

fn escape(text: &str) -> String {
    entities(text).replace('"', "&quot;").replace('\'', "&#39;")
}
