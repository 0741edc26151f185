//! Grafana IRM's incident API, where every call is a POST and an error may come with a 200.

use serde_json::{Value, json};
use wiremock::Request;

use super::timeline::Timeline;
use super::{Inbox, json_body, path, string};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header};
use crate::serve::app::INCIDENT;

#[derive(Default)]
pub struct GrafanaIrm {
    pub is_private: bool,
    pub timeline: Timeline,
}

impl Vendor for GrafanaIrm {
    fn settings(&self, url: &str) -> String {
        format!("type = 'grafana_irm'\nurl = '{url}'\ntoken = '{TOKEN}'\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if header(request, "authorization") != Some(&format!("Bearer {TOKEN}")) {
            return Answer::text(401, "Unauthorized");
        }
        match path(request).as_slice() {
            ["api", "plugins", "grafana-irm-app", "resources", "api", "v1", method] if request.method == "POST" => {
                let reply = self.call(method, &json_body(request));
                Answer::json(200, reply.unwrap_or_else(|| json!({ "error": "invalid request" })))
            }
            _ => Answer::json(404, json!({ "message": "Plugin not found" })),
        }
    }
}

impl Inbox for GrafanaIrm {
    fn messages(&self) -> Vec<String> {
        self.timeline.ours.clone()
    }

    fn add_chatter(&mut self) {
        self.timeline.add_chatter();
    }
}

impl GrafanaIrm {
    fn call(&mut self, method: &str, request: &Value) -> Option<Value> {
        let item = |(id, body): (String, String)| json!({ "activityItemID": id, "incidentID": INCIDENT, "body": body });
        let (query, body) = (&request["query"], request["body"].as_str());
        match method {
            "IncidentsService.QueryIncidentPreviews" => Some(json!({ "incidentPreviews": [], "error": "" })),
            "ActivityService.QueryActivity" if query["incidentID"] == INCIDENT => {
                let cursor = Some(string(&request["cursor"]["nextValue"])).filter(|cursor| !cursor.is_empty());
                let (notes, next) = self.timeline.page(cursor, query["limit"].as_u64()?.try_into().ok()?);
                // Go writes an empty list as null.
                let items = (!notes.is_empty()).then(|| notes.into_iter().map(item).collect::<Value>());
                let cursor = json!({ "hasMore": next.is_some(), "nextValue": next.unwrap_or_default() });
                Some(json!({ "activityItems": items, "query": query, "cursor": cursor }))
            }
            _ if request["incidentID"] != INCIDENT => None,
            "IncidentsService.GetIncident" => {
                let kind = if self.is_private { "private" } else { "internal" };
                Some(json!({ "incident": { "incidentID": INCIDENT, "incidentType": kind } }))
            }
            "ActivityService.AddActivity" if request["activityKind"] == "userNote" => {
                Some(json!({ "activityItem": item((self.timeline.add(body?), body?.into())) }))
            }
            "ActivityService.UpdateActivityBody" => {
                *self.timeline.ours.get_mut(string(&request["activityItemID"]).parse::<usize>().ok()?)? = body?.into();
                Some(json!({}))
            }
            _ => None,
        }
    }
}
