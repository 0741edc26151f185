//! The service, with one more sink whose vendor can be made to misbehave.

use serde_json::{Value, json};
use wiremock::Request;

use crate::outbound::doubles::{Answer, Double, Vendor};
use crate::serve::app::{INCIDENT, STORY, TestApp, World, delivery};
use crate::serve::doubles::Inbox;
use crate::serve::senders::{Webhook, anomaly};

pub struct Unreliable {
    pub inbox: Box<dyn Inbox>,
    /// Takes the place of the reply to the next request that leaves a message.
    pub next_receipt: Option<Answer>,
    /// Refuses every request, and quotes its credentials.
    pub echoes: bool,
}

impl Vendor for Unreliable {
    fn settings(&self, url: &str) -> String {
        self.inbox.settings(url)
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if self.echoes {
            return Answer::text(401, &format!("Who is {}?", credentials(request).join(" ")));
        }
        let before = self.inbox.messages().len();
        let answer = self.inbox.answer(request);
        self.next_receipt.take_if(|_| self.inbox.messages().len() > before).unwrap_or(answer)
    }
}

/// Every part of a request that is a secret at some vendor.
pub fn credentials(request: &Request) -> Vec<String> {
    let headers = ["authorization", "dd-api-key", "dd-application-key"].map(|name| request.headers.get(name));
    let headers = headers.into_iter().flatten().flat_map(|value| value.to_str().unwrap().split(' ').next_back());
    let body: Value = request.body_json().unwrap_or_default();
    let path = Some(request.url.path()).filter(|path| path.contains("s3cret"));
    headers.chain(body["routing_key"].as_str()).chain(path).map(String::from).collect()
}

pub async fn double(inbox: Box<dyn Inbox>) -> Double<Unreliable> {
    Double::start(Unreliable { inbox, next_receipt: None, echoes: false }).await
}

pub struct Rig {
    pub app: TestApp,
    pub sink: Double<Unreliable>,
}

impl Rig {
    pub async fn start(inbox: Box<dyn Inbox>, more_keys: &str) -> Self {
        let sink = double(inbox).await;
        let settings = sink.settings() + more_keys;
        Self::in_world(World::new().await, sink, &settings).await
    }

    pub async fn in_world(world: World, sink: Double<Unreliable>, settings: &str) -> Self {
        Self { app: world.start(&format!("\n[sinks.subject]\n{settings}")).await, sink }
    }

    /// Another report of one and the same incident.
    pub fn webhook(&self, mut clues: Value) -> Webhook {
        clues["id"] = "anomaly-1".into();
        clues["incident"] = json!({ "subject": INCIDENT });
        Webhook::standard(&uuid::Uuid::new_v4().to_string(), self.app.now(), anomaly(clues))
    }

    pub fn race(&self) -> Webhook {
        self.webhook(json!({ "trace_ids": [STORY.overwriter] }))
    }

    /// Reports the race, and gives its delivery as it ended.
    pub async fn deliver(&self) -> Value {
        delivery(&self.app.investigate(&self.race()).await, "subject").clone()
    }

    pub fn messages(&self) -> Vec<String> {
        self.sink.vendor().inbox.messages()
    }

    #[track_caller]
    pub fn message(&self) -> String {
        let [message] = self.messages().try_into().expect("exactly one message");
        message
    }
}
