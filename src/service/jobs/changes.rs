//! Takes changes made outside any agent, and investigates again the incidents that they may explain.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::submit;
use crate::analysis::trace::{History, ToolCall};
use crate::service::fetch::ChangeLog;
use crate::service::store::{self, Json, NewChange, Store};
use crate::vendors::marker::digest;
use crate::vendors::sources::Window;
use crate::vendors::webhooks::Trigger;

const SENDER: &str = "changes";

/// Returns how many were new, and the investigations that they started. Doing it twice changes nothing more.
pub async fn record_changes(store: &Store, changes: &History) -> store::Result<(u64, Vec<String>)> {
    let changes = changes.calls.iter().filter_map(|call| stored(call, store).transpose());
    let changes: Vec<NewChange> = changes.collect::<store::Result<_>>()?;
    let added = store.add_changes(&changes).await?;

    let mut times = BTreeMap::<&str, Vec<DateTime<Utc>>>::new();
    changes.iter().for_each(|change| times.entry(&change.resource).or_default().push(change.time));
    let mut unproven = BTreeSet::new();
    for (resource, times) in &times {
        // A history's calls are in order of time.
        unproven.extend(store.unproven_around(resource, times[0], times[times.len() - 1]).await?);
    }

    let (batch, mut started) = (digest(changes.iter().map(|change| change.body.as_str())), Vec::new());
    for id in unproven {
        let is_original = store.investigation(&id).await?.is_some_and(|it| it.sender != SENDER);
        let (trigger, received_at) = store.trigger(&id).await?;
        // A sweep's next run overlaps its last, and so sees the change by itself.
        let trigger = trigger.parse::<Option<Trigger>>()?.filter(|it| is_original && !it.incident.is_sweep());
        if let Some(mut trigger) = trigger {
            trigger.raised_at.get_or_insert(received_at);
            started.push(submit(store, SENDER, &digest([&*id, &batch]), &trigger).await?);
        }
    }
    Ok((added, started))
}

fn stored(call: &ToolCall, store: &Store) -> store::Result<Option<NewChange>> {
    let Some((change, time)) = call.change.as_ref().zip(call.start) else { return Ok(None) };
    // By shape alone, as the names by which changes are looked up are.
    let resource = store.redactor().map_or(change.resource.clone(), |redactor| redactor.text(&change.resource).into());
    let call = store.redactor().map_or_else(|| call.clone(), |redactor| redactor.call(call));
    let mut body = json!({
        "resource": resource,
        "time": time.to_rfc3339(),
        "actor": call.agent,
        "environment": call.origin.environment,
    });
    if let Some(value) = call.change.and_then(|change| change.value) {
        body["value"] = value;
    }
    Ok(Some(NewChange { resource, time: time.to_utc(), body: Json::of(&body)? }))
}

/// The store, as a fetch consults it.
pub(super) struct PostedChanges(pub Store);

impl ChangeLog for PostedChanges {
    fn changes<'a>(&'a self, resources: Vec<&'a str>, window: Window) -> BoxFuture<'a, Option<Vec<Value>>> {
        Box::pin(async move {
            let changes = self.0.changes(&resources, window.from, window.to).await;
            let changes = changes.inspect_err(|error| tracing::error!(%error, "the changes could not be read"));
            changes.ok()??.iter().map(|change| change.parse().ok()).collect()
        })
    }

    fn is_empty(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { matches!(self.0.has_changes().await, Ok(false)) })
    }
}
