//! Brings in what was changed outside any agent.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::state::FetchState;
use crate::analysis::redact::has_pseudonym;
use crate::analysis::report::{Gap, GapKind};
use crate::analysis::trace::{History, Recording};
use crate::vendors::sources::Window;

/// The changes that have been posted.
pub(crate) trait ChangeLog: Send + Sync {
    /// In the plain format. `None` if they could not all be read.
    fn changes<'a>(&'a self, resources: Vec<&'a str>, window: Window) -> BoxFuture<'a, Option<Vec<Value>>>;

    fn is_empty(&self) -> BoxFuture<'_, bool>;
}

/// Adds the changes to each resource that the held calls wrote, over the time of those calls.
pub(super) async fn consult(fetch: &mut FetchState<'_>, log: &dyn ChangeLog) {
    let Some(window) = fetch.fetched.when() else { return };
    if log.is_empty().await {
        return;
    }
    let manifest = fetch.request.manifest.clone();
    let written = move |history: &History| -> Vec<String> {
        let accesses = manifest.interpret(history).accesses.into_iter();
        accesses.filter(|access| access.is_mutation()).map(|access| access.resource.name.into()).collect()
    };
    // Changes are stored redacted, and the detector sees raw names.
    let written = fetch.fetched.with_history(written).await;
    let raw_names = BTreeMap::from_iter(written.iter().map(|name| (fetch.redacted(name), name)));

    let changes = log.changes(raw_names.keys().map(|name| &**name).collect(), window).await;
    let restore = |mut change: Value| {
        change["resource"] = raw_names.get(change["resource"].as_str()?)?.as_str().into();
        // A pseudonym differs from the very value that it stands for, which would prove a loss that never was.
        change.as_object_mut()?.retain(|key, value| key != "value" || !has_pseudonym(&value.to_string()));
        Some(change)
    };
    match changes.map(|changes| Value::from_iter(changes.into_iter().filter_map(restore))) {
        Some(Value::Array(none)) if none.is_empty() => {}
        Some(changes) => {
            fetch.fetched.set_changes(Recording::read_changes(changes.to_string().as_bytes()).unwrap_or_default())
        }
        None => fetch.scope.gaps.push(Gap::new(
            GapKind::CutShort,
            "The changes that were posted could not all be read.",
            "Check the database, or shorten `lookback`.",
        )),
    }
}
