//! What the pages of investigations and summaries share: what was done, and what was sent.

use actix_web::HttpRequest;
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::analysis::report::Review;
use crate::service::store::{DeliveryStatus, Store};
use crate::service::web::Problem;

/// A SIEM gets a message for each finding.
const MAX_DELIVERIES: usize = 20;

/// The audit rows, with a run of like ones as one, and every decision, wherever it was made. `about` names a subject.
pub async fn trail(store: &Store, id: &str, about: impl Fn(&str) -> Option<String>) -> Result<Vec<Value>, Problem> {
    let logged =
        store.audit_trail(id).await?.into_iter().map(|row| json!(row)).filter(|row| row["event"] != "reviewed");
    let decided = store.all_decisions_in(id).await?.history.into_iter().map(|(subject, review)| {
        let Review { decision, reviewer, decided_at, words, .. } = review;
        let detail =
            json!({ "decision": decision, "reviewer": reviewer, "about": about(&subject), "comment": words.comment });
        json!({ "time": decided_at, "event": "reviewed", "detail": detail })
    });
    let mut rows = Vec::from_iter(logged.chain(decided));
    rows.sort_by_cached_key(|row| row["time"].as_str().and_then(|time| time.parse::<DateTime<Utc>>().ok()));
    rows.dedup_by(|next, kept| {
        let is_alike = |key: &str| next["detail"][key] == kept["detail"][key];
        let is_routine = next["detail"]["by"].is_null() && next["detail"]["reviewer"].is_null();
        let is_repeat =
            is_routine && next["event"] == kept["event"] && ["sink", "reason", "cause"].into_iter().all(is_alike);
        if is_repeat {
            kept["times"] = (kept["times"].as_u64().unwrap_or(1) + 1).into();
        }
        is_repeat
    });
    Ok(rows)
}

/// Those that failed come first. `sinks` are the names in the configuration.
pub fn deliveries(mut all: Vec<DeliveryStatus>, sinks: &[String]) -> Value {
    all.sort_by_key(|delivery| (delivery.state != "failed", delivery.state != "queued"));
    let failed = Vec::from_iter(all.iter().filter(|delivery| delivery.state == "failed"));
    let mut failed_sinks = Vec::from_iter(failed.iter().map(|delivery| &delivery.sink));
    failed_sinks.dedup();
    json!({
        "shown": &all[..all.len().min(MAX_DELIVERIES)],
        "unshown": all.len().saturating_sub(MAX_DELIVERIES),
        "failed": failed.len(),
        "failed_sinks": failed_sinks,
        "is_sending": all.iter().any(|delivery| delivery.state == "queued" && delivery.reason.is_none()),
        "sinks": sinks,
    })
}

/// Where a page reloads to while a retry is watched. It must differ from its own address, or a browser would only scroll.
pub fn next_look(request: &HttpRequest) -> Option<&'static str> {
    match request.query_string() {
        "watch=1" => Some("?watch=2#deliveries"),
        "watch=2" => Some("?watch=1#deliveries"),
        _ => None,
    }
}
