//! Grafana's annotations API.

use serde_json::{Value, json};
use wiremock::Request;

use super::{Inbox, json_body, path, reply_or_lose, string};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header, parameter};

pub const DASHBOARD: &str = "stock";

#[derive(Default)]
pub struct Grafana {
    pub accept_next_but_answer: Option<Answer>,
    /// An annotation's id is its place in the list, from 1.
    pub annotations: Vec<Value>,
}

impl Vendor for Grafana {
    fn settings(&self, url: &str) -> String {
        format!("type = 'grafana_annotations'\nurl = '{url}'\ntoken = '{TOKEN}'\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let reply = self.route(request, &path(request));
        reply_or_lose(request, reply, &mut self.accept_next_but_answer)
    }
}

impl Inbox for Grafana {
    fn messages(&self) -> Vec<String> {
        self.annotations.iter().map(|annotation| string(&annotation["text"]).into()).collect()
    }
}

impl Grafana {
    fn route(&mut self, request: &Request, path: &[&str]) -> (u16, Value) {
        if header(request, "authorization") != Some(&format!("Bearer {TOKEN}")) {
            return (401, json!({ "message": "Invalid API key" }));
        }
        let id = match (request.method.as_str(), path) {
            ("GET", ["api", "annotations"]) => return self.list(request),
            ("POST", ["api", "annotations"]) => self.annotations.len() + 1,
            ("PATCH", ["api", "annotations", id]) => id.parse().unwrap(),
            _ => return (404, json!({ "message": "Not found" })),
        };
        let Some(annotation) = as_stored(json_body(request), id) else {
            return (400, json!({ "message": "Failed to save annotation" }));
        };
        match self.annotations.get_mut(id - 1) {
            Some(earlier) => *earlier = annotation,
            None => self.annotations.push(annotation),
        }
        (200, json!({ "message": "Annotation saved", "id": id }))
    }

    fn list(&self, request: &Request) -> (u16, Value) {
        if parameter(request, "dashboardUID").is_some_and(|uid| uid != DASHBOARD) {
            return (400, json!({ "message": "Invalid dashboard UID in annotation request" }));
        }
        let wanted: Vec<_> =
            request.url.query_pairs().filter(|(name, _)| name == "tags").map(|(_, tag)| json!(tag)).collect();
        let has_all =
            |annotation: &&Value| wanted.iter().all(|tag| annotation["tags"].as_array().unwrap().contains(tag));
        // Alerts' history is listed too, and has no ids where it is kept in Loki.
        let history = json!({ "alertId": 4, "newState": "Alerting", "prevState": "Normal", "tags": [] });
        let history = Some(history).filter(|_| parameter(request, "type").as_deref() != Some("annotation"));
        (200, history.iter().chain(&self.annotations).filter(has_all).cloned().collect())
    }
}

fn as_stored(mut annotation: Value, id: usize) -> Option<Value> {
    let tags =
        annotation["tags"].as_array()?.iter().map(|tag| Some(tag.as_str()?.split(':').take(2).collect::<Vec<_>>()));
    let tags: Vec<_> = tags.collect::<Option<_>>()?;
    let is_valid = !annotation["text"].as_str()?.is_empty()
        && annotation["time"].as_i64()? <= annotation["timeEnd"].as_i64()?
        && annotation["tags"].to_string().len() <= 500
        && tags.iter().flatten().all(|part| part.chars().count() <= 100);
    annotation["tags"] = tags.iter().map(|parts| parts.join(":")).collect();
    annotation["id"] = id.into();
    // One for an unknown dashboard becomes the whole organisation's.
    if annotation["dashboardUID"] != DASHBOARD {
        annotation.as_object_mut()?.remove("dashboardUID");
    }
    is_valid.then_some(annotation)
}
