//! Accesses to findings.
//!
//! Each resource gets a timeline. Each rule walks it once, asking for a call's few neighbours and never for all
//! pairs, and reports hits. Hits that share a mutation become one finding.

mod basis;
mod finding;
mod group;
mod hit;
mod order;
mod partition;
mod rules;
mod serial;
mod tally;
mod timeline;
mod valueless;
mod voice;

pub use self::finding::{
    Evidence, Finding, InvolvedCall, Kind, ModelExplanation, Operation, RaceType, Relevance, Safeguard, Safeguards,
    SerialCheck, Severity, Suppressed,
};
pub(crate) use self::tally::{Fact, Facts, Write};
pub(crate) use self::voice::{Mask, Unmasked, clock_time, count, duration};
use crate::manifest::{Access, Manifest};
use crate::trace::{History, ToolCall};

/// What the rules know besides the accesses.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) history: &'a History,
    pub(crate) manifest: &'a Manifest,
    /// Whether every call of a session is in the history, so that the absence of one means something.
    pub(crate) is_whole: &'a dyn Fn(&str) -> bool,
    /// Whether the incident names this access's trace, session or resource.
    pub(crate) is_named: &'a dyn Fn(&Access) -> bool,
    /// What hides private text in a finding about these calls. The rules themselves see everything.
    pub(crate) mask_for: &'a dyn Fn(&[&ToolCall]) -> Box<dyn Mask>,
}

/// Every finding, in the order in which they happened, and every write if a `tally` is asked for.
pub(crate) fn detect(accesses: &[Access], context: Context, tally: bool) -> (Vec<Finding>, Vec<Write>) {
    let timelines = partition::timelines(accesses, context);
    let hits = rules::hits(&timelines, context);
    let writes = if tally { tally::writes(&timelines, &hits, context) } else { Vec::new() };
    (group::findings(hits, context), writes)
}

/// What would be found against the last call, if it succeeded, for the read that it was decided from.
pub(crate) fn foresee<'a>(accesses: &'a [Access<'a>], context: Context<'a>) -> Option<Finding> {
    let (timelines, last) = (partition::timelines(accesses, context), accesses.last()?.index);
    let hits =
        timelines.iter().flat_map(rules::foreseeable).filter(|hit| hit.calls_at_fault().any(|call| call == last));
    group::findings(hits.collect(), context).pop()
}
