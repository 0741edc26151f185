//! A stand-in for PagerDuty, with one incident: it sends the webhook, shows the alert, and takes the notes.

use actix_web::web::{self, Data, Json, ServiceConfig};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::vendors::http::{BaseUrl, Client, Failure};
use crate::vendors::webhooks::sign_as_pagerduty;

const INCIDENT_ID: &str = "Q1DEMO5KU42";
pub const TITLE: &str = "SKU-42: the stock count does not match the shelf";

pub struct Timeline {
    opened_at: DateTime<Utc>,
    blamed_trace: String,
    pub notes: watch::Sender<Vec<Value>>,
}

impl Timeline {
    pub fn new(opened_at: DateTime<Utc>, blamed_trace: &str) -> Self {
        Self { opened_at, blamed_trace: blamed_trace.to_owned(), notes: watch::Sender::default() }
    }

    /// Tells racemark of the incident, and returns its reply.
    pub async fn fire(&self, client: &Client, racemark: &BaseUrl, secret: &str) -> Result<Value, Failure> {
        let service = json!({ "summary": "Checkout API" });
        let incident = json!({ "id": INCIDENT_ID, "title": TITLE, "created_at": self.opened_at, "service": service });
        let event = json!({ "id": "01DEMO", "event_type": "incident.triggered", "occurred_at": self.opened_at, "data": incident });
        let body = json!({ "event": event }).to_string();

        let api = client
            .api("racemark", racemark)
            .header("x-pagerduty-signature", &sign_as_pagerduty(secret, body.as_bytes()));
        api.post(&["webhooks", "pd"]).body("application/json", body).send().await?.json()
    }
}

pub fn routes(app: &mut ServiceConfig) {
    app.service(web::resource(format!("/incidents/{INCIDENT_ID}/alerts")).get(alerts))
        .service(web::resource(format!("/incidents/{INCIDENT_ID}/notes")).get(notes).post(add_note))
        .service(web::resource(format!("/incidents/{INCIDENT_ID}/notes/N1")).put(edit_note));
}

async fn alerts(timeline: Data<Timeline>) -> Json<Value> {
    let body = json!({ "details": { "trace_id": timeline.blamed_trace } });
    Json(json!({ "alerts": [{ "summary": TITLE, "created_at": timeline.opened_at, "body": body }] }))
}

async fn notes(timeline: Data<Timeline>) -> Json<Value> {
    Json(json!({ "notes": *timeline.notes.borrow() }))
}

async fn add_note(timeline: Data<Timeline>, Json(request): Json<Value>) -> Json<Value> {
    let id = format!("N{}", timeline.notes.borrow().len() + 1);
    let note = json!({ "id": id, "content": request["note"]["content"] });
    timeline.notes.send_modify(|notes| notes.push(note.clone()));
    Json(json!({ "note": note }))
}

async fn edit_note(timeline: Data<Timeline>, Json(request): Json<Value>) -> Json<Value> {
    let note = json!({ "id": "N1", "content": request["note"]["content"] });
    timeline.notes.send_replace(vec![note.clone()]);
    Json(json!({ "note": note }))
}
