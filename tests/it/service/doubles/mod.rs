//! Sinks that keep what they are sent, and refuse what their vendor would.

pub mod grafana;
pub mod pagerduty;

use serde_json::Value;
use wiremock::Request;

use crate::outbound::doubles::{Answer, header};

/// `null` unless the body is JSON and says so.
fn json_body(request: &Request) -> Value {
    request.body_json().ok().filter(|_| header(request, "content-type") == Some("application/json")).unwrap_or_default()
}

/// The true reply, unless the request was a POST whose reply is to be lost.
fn reply_or_lose(request: &Request, (status, reply): (u16, Value), instead: &mut Option<Answer>) -> Answer {
    instead.take_if(|_| request.method == "POST").unwrap_or_else(|| Answer::json(status, reply))
}
