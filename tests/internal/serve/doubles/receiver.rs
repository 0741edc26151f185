//! A receiver of Standard Webhooks, which checks signatures and drops repeats.

use std::collections::BTreeMap;

use chrono::DateTime;
use serde_json::Value;
use wiremock::Request;

use super::{Inbox, json_body, path};
use crate::outbound::doubles::{Answer, TOKEN, Vendor, header};
use crate::serve::senders::{STANDARD_SECRET, Webhook};

/// A secret that the receiver has not been given yet.
const NEXT_SECRET: &str = "whsec_C2FVsBQIhrscChlQIMV+b5sSYspob7oD";

#[derive(Default)]
pub struct Receiver {
    pub by_id: BTreeMap<String, Value>,
}

impl Vendor for Receiver {
    fn settings(&self, url: &str) -> String {
        format!("type = 'webhook'\nurl = '{url}/hooks/{TOKEN}'\nsecrets = ['{NEXT_SECRET}', '{STANDARD_SECRET}']\n")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if request.method != "POST" || path(request) != ["hooks", TOKEN] {
            return Answer::text(404, "");
        }
        let Some(id) = verified_id(request) else { return Answer::text(401, "bad signature") };
        self.by_id.entry(id.into()).or_insert_with(|| json_body(request));
        Answer::text(204, "")
    }
}

impl Inbox for Receiver {
    fn messages(&self) -> Vec<String> {
        self.by_id.values().map(Value::to_string).collect()
    }
}

fn verified_id(request: &Request) -> Option<&str> {
    let id = header(request, "webhook-id")?;
    let sent_at = DateTime::from_timestamp(header(request, "webhook-timestamp")?.parse().ok()?, 0)?;
    let (_, expected) = Webhook::standard(id, sent_at, request.body.clone()).headers.pop()?;
    header(request, "webhook-signature")?.split(' ').any(|signature| signature == expected).then_some(id)
}
