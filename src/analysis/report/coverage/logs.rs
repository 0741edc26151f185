//! Logs that were read without a problem, and may still hide a race by what they leave out or misname.

use foldhash::{HashMap, HashSet};

use super::gap;
use crate::analysis::meaning::{Access, Outcome, plain_outcome};
use crate::analysis::report::{Gap, GapKind};
use crate::analysis::trace::{History, ToolCall};

pub(super) fn gaps(accesses: &[Access]) -> impl Iterator<Item = Gap> {
    let gaps = [no_session(accesses), doubtful_failures(accesses)];
    gaps.into_iter().flatten().map(|gap| Gap { inconclusive: true, ..gap })
}

/// Calls with no session are taken for one agent's, which is in doubt only where two would have lost an update.
fn no_session(accesses: &[Access]) -> Option<Gap> {
    let unnamed = || accesses.iter().filter(|access| access.call.session == History::UNNAMED);
    if unnamed().map(|access| &access.call.agent).collect::<HashSet<_>>().len() != 1 {
        return None;
    }
    let mut resources = HashMap::<&str, Sequence>::default();
    let mut doubtful = HashSet::default();
    for access in unnamed() {
        if resources.entry(&access.resource.name).or_default().may_overwrite_another(access) {
            doubtful.insert(&*access.resource.name);
        }
    }
    gap(
        GapKind::NoSession,
        doubtful.into_iter(),
        "resource",
        |resources| {
            format!("Calls that name no session overwrote {resources}, which is a race if two agents made them.")
        },
        "Give each call a `session`. If one agent made them all, any one name will do.",
    )
}

/// What has happened to one resource so far.
#[derive(Default)]
struct Sequence {
    is_written: bool,
    reads_since_write: usize,
    /// More reads came before some write than that write needed, so another agent may hold an old value.
    has_spare_read: bool,
}

impl Sequence {
    fn may_overwrite_another(&mut self, access: &Access) -> bool {
        if !access.took_effect() {
            self.reads_since_write += usize::from(access.saw_state());
            return false;
        }
        let may_be_stale = self.is_written && (self.reads_since_write == 0 || self.has_spare_read);
        self.has_spare_read |= self.reads_since_write > 1;
        (self.is_written, self.reads_since_write) = (true, 0);
        may_be_stale && access.is_replace()
    }
}

/// A failed write races with nothing, so an error field that holds something else than an error would hide a race.
fn doubtful_failures(accesses: &[Access]) -> Option<Gap> {
    let writes = || accesses.iter().filter(|access| access.is_mutation() && !access.is_outside_change());
    let is_doubtful = |write: &Access| matches!(write.outcome, Outcome::Failed(_)) && has_a_good_result(write.call);
    let all_failed = writes().all(is_doubtful);
    let doubtful = writes().filter(|write| all_failed || is_doubtful(write) && claims_success(write.call));
    gap(
        GapKind::UnknownField,
        doubtful.map(|write| &*write.call.tool),
        "write",
        |writes| format!("{writes} had an error beside a result that shows none, and counted as failed."),
        "Leave `error` and its like out of a call that succeeded, or make them null.",
    )
}

fn claims_success(call: &ToolCall) -> bool {
    let result = call.result.peek();
    result["ok"] == true
        || result["success"] == true
        || result.as_str().is_some_and(|text| text.eq_ignore_ascii_case("ok"))
}

fn has_a_good_result(call: &ToolCall) -> bool {
    let Some(error) = call.error.as_deref().filter(|_| !call.result.is_absent()) else { return false };
    let result = call.result.peek();
    let text = result.as_str().unwrap_or(call.result.json());
    let repeats_the_error = error.contains(text) || text.contains(error);
    !repeats_the_error && plain_outcome(&ToolCall { error: None, ..call.clone() }) == Outcome::Ok
}
