//! Sinks that keep what they are sent, and refuse what their vendor would.

pub mod datadog;
pub mod elasticsearch;
pub mod grafana;
pub mod grafana_irm;
pub mod incident_io;
pub mod opsgenie;
pub mod pagerduty;
pub mod receiver;
pub mod slack;
pub mod splunk;
mod timeline;

use serde_json::Value;
use wiremock::Request;

use crate::outbound::doubles::{Answer, Vendor, header};

/// A vendor that shows people what it was sent.
pub trait Inbox: Vendor {
    /// Each message, in the markup in which it would be shown.
    fn messages(&self) -> Vec<String>;

    /// Has other people write many notes after ours, where notes are listed.
    fn add_chatter(&mut self) {}
}

fn path(request: &Request) -> Vec<&str> {
    request.url.path_segments().unwrap().collect()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `null` unless the body is JSON and says so.
fn json_body(request: &Request) -> Value {
    request.body_json().ok().filter(|_| header(request, "content-type") == Some("application/json")).unwrap_or_default()
}

/// The true reply, unless the request was a POST whose reply is to be lost.
fn reply_or_lose(request: &Request, (status, reply): (u16, Value), instead: &mut Option<Answer>) -> Answer {
    instead.take_if(|_| request.method == "POST").unwrap_or_else(|| Answer::json(status, reply))
}
