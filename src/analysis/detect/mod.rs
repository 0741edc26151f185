//! Accesses to findings.
//!
//! Each resource gets a timeline. Each rule walks it once, asking for a call's few neighbours and never for all
//! pairs, and reports hits. Hits that share a mutation become one finding.

mod basis;
mod describe;
mod finding;
mod formatter;
mod group;
mod hit;
mod intent;
mod metadata_only;
mod order;
mod outdated;
mod partition;
mod prevented;
mod repair;
mod rule;
mod rules;
mod serial;
mod timeline;
mod versions;
mod write_facts;

pub(crate) use self::describe::{describe, digest};
pub use self::finding::{
    Evidence, Finding, InvolvedCall, ModelExplanation, Operation, RaceType, Relevance, Safeguard, Safeguards,
    SerialCheck, Severity, Suppressed,
};
pub(crate) use self::formatter::{actor_labels, clock_time, count, duration};
pub(crate) use self::group::{Detection, group};
pub(crate) use self::partition::timelines;
pub(crate) use self::prevented::{Prevented, prevented};
pub use self::repair::Repair;
pub(crate) use self::rule::Setting;
pub use self::rules::Kind;
pub(crate) use self::rules::run_rules;
pub(crate) use self::write_facts::{Fact, Facts, Write, count_writes};
use crate::analysis::meaning::{Access, Manifest, accesses_of};
use crate::analysis::redact::Unmasked;
use crate::analysis::trace::History;

/// Fewer items than this are done sooner than they are handed to another thread.
const MIN_BATCH: usize = 256;

/// All that the rules know.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) history: &'a History,
    pub(crate) manifest: &'a Manifest,
    /// In the order of their calls.
    pub(crate) accesses: &'a [Access<'a>],
    /// Whether every call of a session is in the history, so that the absence of one means something.
    pub(crate) is_whole: &'a (dyn Fn(&str) -> bool + Sync),
}

impl<'a> Context<'a> {
    fn accesses_of(&self, call: usize) -> &'a [Access<'a>] {
        accesses_of(self.accesses, call)
    }

    /// What the actor of `access` looked at in its last few calls, the latest first.
    fn looks_before(&self, access: &Access) -> impl Iterator<Item = &'a Access<'a>> {
        self.looks(self.history.earlier_calls(access.index), access.call.turn())
    }

    fn looks_after(&self, access: &Access) -> impl Iterator<Item = &'a Access<'a>> {
        self.looks(self.history.later_calls(access.index), access.call.turn())
    }

    /// One for each call that is not of `turn`.
    fn looks(&self, calls: impl Iterator<Item = usize>, turn: u32) -> impl Iterator<Item = &'a Access<'a>> {
        let look = move |call| self.accesses_of(call).iter().find(|it| it.saw_state() && it.call.turn() != turn);
        calls.take(timeline::NEIGHBOURS).filter_map(look)
    }
}

/// What would be found against the last call, if it succeeded, for the read that it was decided from.
pub(crate) fn check_pending_write(context: Context) -> Option<Finding> {
    let (timelines, last) = (timelines(context), context.accesses.last()?.index);
    let mut hits: Vec<_> = timelines.iter().flat_map(rules::pending_write_hits).collect();
    hits.retain(|hit| hit.calls_at_fault().any(|call| call == last));
    let detection = group(&hits, context.history.calls.len()).pop()?;
    Some(describe(&detection, Relevance::Linked, Box::new(Unmasked)))
}
