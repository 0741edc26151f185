//! Runs the detector's rules on a write and what its session knew.

use std::sync::Arc;

use chrono::Utc;

use super::call;
use super::memory::AccessRecord;
use crate::analysis::detect::{self, Context, Facts, Finding};
use crate::analysis::meaning::{Access, Manifest};
use crate::analysis::trace::History;

/// What the detector would say of `write` if it were made now, unless the manifest suppresses that.
pub(super) fn check_pending_write(manifest: &Manifest, known: &[Arc<AccessRecord>], write: &Access) -> Option<Finding> {
    let (mut write, now) = (AccessRecord::of(write), call::now());
    call::set_times(&mut write.call, now, now);
    let finding = with_history(manifest, known, &[write], detect::check_pending_write)?;
    finding.suppression(manifest, Utc::now().date_naive()).is_none().then_some(finding)
}

/// What the metrics count of a call that has ended; `None` if it is no write.
pub(super) fn facts(manifest: &Manifest, known: &[Arc<AccessRecord>], accesses: &[Access]) -> Option<Facts> {
    accesses.iter().find(|access| access.is_mutation() && (access.is_ok() || access.was_refused()))?;
    let own: Vec<_> = accesses.iter().map(AccessRecord::of).collect();
    with_history(manifest, known, &own, |context| {
        let timelines = detect::timelines(context);
        Some(detect::count_writes(&timelines, &detect::run_rules(&timelines), context).pop()?.facts)
    })
}

/// `last` are the records of one call, which comes after all that is `known`.
fn with_history<T>(
    manifest: &Manifest,
    known: &[Arc<AccessRecord>],
    last: &[AccessRecord],
    run: impl FnOnce(Context) -> T,
) -> T {
    let mut earlier: Vec<&AccessRecord> = known.iter().map(|record| &**record).collect();
    earlier.sort_by_key(|record| (record.call.during, std::ptr::from_ref(*record)));
    earlier.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let calls = earlier.iter().copied().chain(last.first()).map(|record| record.call.clone());
    let history = History::of_one_actor(calls.collect());

    let indexed = earlier.iter().copied().enumerate().chain(last.iter().map(|record| (earlier.len(), record)));
    let accesses: Vec<_> = indexed.map(|(index, it)| it.access.clone().by(&history.calls[index], index)).collect();
    run(Context { history: &history, manifest, accesses: &accesses, is_whole: &|_| true })
}
