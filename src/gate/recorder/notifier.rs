//! Sends a refusal to a racemark service, as its `standard` sender takes it.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::analysis::trace::{Time, ToolCall};
use crate::vendors::http::Api;
use crate::vendors::signing::{Keys, StandardKey};

const MAX_UNDELIVERED: usize = 256;
const SECONDS_BEFORE_RETRIES: [u64; 4] = [1, 4, 15, 60];

#[derive(Clone)]
pub struct Notifier {
    api: Api,
    keys: Keys<StandardKey>,
    capacity: Arc<Semaphore>,
}

impl Notifier {
    pub fn new(api: Api, keys: Keys<StandardKey>) -> Self {
        Self { api, keys, capacity: Arc::new(Semaphore::new(MAX_UNDELIVERED)) }
    }

    /// All that it is given must be redacted.
    pub(super) fn delivery(
        &self,
        title: &str,
        resource: &str,
        call: &ToolCall,
        trace_id: Option<String>,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let capacity = self.capacity.clone().try_acquire_owned();
        let capacity =
            capacity.inspect_err(|_| tracing::error!("a refusal was not sent: {MAX_UNDELIVERED} are waiting")).ok()?;
        let (id, time) = (format!("gate-{}", uuid::Uuid::now_v7().simple()), Time(call.during.start).to_utc());
        let data = json!({
            "id": id,
            "title": format!("racemark gate {title}"),
            "service": call.origin.service,
            "resources": [resource],
            "started_at": time,
            // Without spans, the service would look for the session in vain.
            "session_ids": trace_id.as_ref().map(|_| [&call.session]),
            "trace_ids": trace_id.map(|id| [id]),
        });
        let body = json!({ "type": "anomaly.detected", "timestamp": time, "data": data });
        let Self { api, keys, .. } = self.clone();
        Some(async move {
            let (_capacity, mut waits) = (capacity, SECONDS_BEFORE_RETRIES.into_iter().map(Duration::from_secs));
            while let Err(failure) = keys.seal(api.post(&[]), &id, Utc::now(), &body).send().await {
                let Some(wait) = waits.next().filter(|_| failure.retryable) else {
                    return tracing::error!("a refusal was not sent: {failure}");
                };
                tokio::time::sleep(failure.retry_after.unwrap_or(wait)).await;
            }
        })
    }
}
