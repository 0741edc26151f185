//! Follows a call that the server runs as a task, by the core protocol of 2025-11-25 or by the later extension.

use std::time::Duration;

use serde_json::{Value, json};

use super::headers;
use super::message::{Outgoing, Reply};
use super::transport::{Transport, TransportError};

const DEFAULT_POLL_MILLIS: u64 = 500;
const MIN_POLL_MILLIS: u64 = 10;
const MAX_POLL_MILLIS: u64 = 5000;

/// Who started the task. Only the client can give one the input that it asks for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Client,
    Gate,
}

/// Polls until the task ends, and returns what the call would have. `meta` is the call's.
pub(super) async fn follow(
    transport: &impl Transport,
    task_id: &str,
    meta: &Value,
    owner: Owner,
) -> Result<Reply, TransportError> {
    let request = async |method: &str| {
        let mut request = Outgoing::own(method, json!({ "taskId": task_id }), None, meta);
        request.headers.push(headers::name(task_id));
        transport.request(&request).await.map(|response| Reply::read(&response))
    };
    // The call is already running, whatever becomes of a poll.
    let lost_track = |why: String| TransportError::Disconnected(format!("its task cannot be followed: {why}"));
    loop {
        let mut task = match request("tasks/get").await.map_err(|error| lost_track(error.to_string()))? {
            Reply::Result(task) if task.is_object() => task,
            Reply::Error(why) => return Err(lost_track(why)),
            _ => return Err(lost_track("the server gave no status".into())),
        };
        match task["status"].as_str().unwrap_or_default() {
            "input_required" if owner == Owner::Gate => return Ok(Reply::NeedsInput),
            "working" | "input_required" => {}
            "cancelled" => return Err(TransportError::Disconnected("its task was cancelled".into())),
            _ if task["result"].is_object() => return Ok(Reply::Result(task["result"].take())),
            _ if task["error"].is_object() => return Ok(Reply::Error(task["error"]["message"].to_string())),
            _ => return request("tasks/result").await.map_err(|error| lost_track(error.to_string())),
        }
        let asked = task["pollIntervalMs"].as_u64().or(task["pollInterval"].as_u64());
        let millis = asked.unwrap_or(DEFAULT_POLL_MILLIS).clamp(MIN_POLL_MILLIS, MAX_POLL_MILLIS);
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
}
