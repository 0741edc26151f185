//! Webhooks as their senders would build and sign them.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

pub const PAGERDUTY_SECRET: &str = "pd-webhook-s3cret";

/// The Standard Webhooks project's published test secret.
pub const STANDARD_SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// A little after the recorded race.
pub const RAISED_AT: &str = "2026-12-25T04:40:00Z";

#[derive(Clone)]
pub struct Webhook {
    pub name: &'static str,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Webhook {
    pub fn pagerduty(body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self {
            name: "pd",
            headers: vec![("x-pagerduty-signature", pagerduty_signature(PAGERDUTY_SECRET, &body))],
            body,
        }
    }

    pub fn triggered(incident: &str) -> Self {
        Self::pagerduty(pagerduty_event("incident.triggered", incident).to_string())
    }

    pub fn standard(id: &str, sent_at: DateTime<Utc>, body: impl Into<Vec<u8>>) -> Self {
        let (body, timestamp) = (body.into(), sent_at.timestamp().to_string());
        let key = BASE64_STANDARD.decode(STANDARD_SECRET.trim_start_matches("whsec_")).unwrap();
        let digest = hmac(&key, &[format!("{id}.{timestamp}.").as_bytes(), &body].concat());
        let signature = format!("v1,{}", BASE64_STANDARD.encode(digest));
        let headers =
            vec![("webhook-id", id.into()), ("webhook-timestamp", timestamp), ("webhook-signature", signature)];
        Self { name: "anomalies", headers, body }
    }

    pub fn with(self, name: &'static str, value: impl Into<String>) -> Self {
        let mut webhook = self.without(name);
        webhook.headers.push((name, value.into()));
        webhook
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self
    }

    pub async fn post(&self, racemark: &str) -> (u16, Value) {
        self.post_with(&client(), racemark).await
    }

    pub fn request(&self, client: &reqwest::Client, racemark: &str) -> reqwest::RequestBuilder {
        let request = client.post(format!("{racemark}/webhooks/{}", self.name)).body(self.body.clone());
        self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
    }

    pub async fn post_with(&self, client: &reqwest::Client, racemark: &str) -> (u16, Value) {
        let reply = self.request(client, racemark).send().await.unwrap();
        (reply.status().as_u16(), reply.json().await.unwrap())
    }
}

/// It skips loading the system's certificate authorities, which takes longer than most tests.
pub fn client() -> reqwest::Client {
    reqwest::Client::builder().tls_certs_only([]).redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

pub fn pagerduty_event(event_type: &str, incident: &str) -> Value {
    json!({ "event": {
        "id": format!("{event_type}-{incident}"), "event_type": event_type, "resource_type": "incident",
        "occurred_at": RAISED_AT, "agent": null, "client": { "name": "Alertmanager" },
        "data": {
            "id": incident, "type": "incident", "number": 4817, "status": "triggered", "incident_key": null,
            "created_at": RAISED_AT, "title": "Oversell rate above 2%", "priority": null, "urgency": "high",
            "service": { "id": "PNV7A2G", "type": "service_reference", "summary": "ops-agent" },
        },
    }})
}

pub fn anomaly(data: Value) -> String {
    json!({ "type": "anomaly.detected", "timestamp": RAISED_AT, "data": data }).to_string()
}

pub fn pagerduty_signature(secret: &str, body: &[u8]) -> String {
    format!("v1={}", hex::encode(hmac(secret.as_bytes(), body)))
}

pub fn hmac(key: &[u8], message: &[u8]) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(message).finalize().into_bytes().to_vec()
}
