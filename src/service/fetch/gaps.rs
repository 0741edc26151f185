//! What a fetch could not fetch, in words for the report's `coverage`.

use super::cursor::MAX_CARRIED_BYTES;
use super::traces::MAX_BYTES;
use crate::analysis::detect::count;
use crate::analysis::report::{Gap, GapKind};
use crate::analysis::trace::text::one_line;
use crate::vendors::http::{Failure, Reason};

const MAX_EXAMPLES: usize = 5;
const MAX_NAME_CHARS: usize = 256;

/// Why a stage got less than it looked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shortfall {
    Failed(Failure),
    OutOfTime,
    MaxTraces(usize),
    MaxBytes,
    /// Not all of the earlier traces could be carried into this fetch.
    MaxCarriedBytes,
    /// There were more of these than a stage follows up.
    TooMany(&'static str),
    /// The store handed over only part of a trace.
    CutTrace,
}

impl Shortfall {
    /// Whether the next request would fail too, so that later stages need not try.
    pub fn ends_the_fetch(&self) -> bool {
        let Self::Failed(failure) = self else { return false };
        failure.retryable || matches!(failure.reason, Reason::Unauthorized | Reason::Redirected | Reason::Billing)
    }

    pub fn gap(&self) -> Gap {
        const NAME_MORE: &str = "Put a trace id or session id in the alert, or shorten `lookback`.";
        let cut_short = |cause: String, cure: &str| Gap::new(GapKind::CutShort, cause, cure);
        match self {
            Self::Failed(failure) => {
                let cause = format!("{}.", failure.message.trim_end_matches('.'));
                Gap::new(GapKind::SourceFailed, cause, failure.reason.fix())
            }
            Self::OutOfTime => cut_short(
                "The time for fetching ran out.".into(),
                "Shorten `lookback`, or raise the source's `requests_per_minute` if its vendor allows.",
            ),
            Self::MaxTraces(max) => cut_short(
                format!("The fetch stopped at {max} traces, the nearest to the incident first."),
                "Raise `max_traces`, shorten `lookback`, or put a trace id in the alert.",
            ),
            Self::MaxBytes => cut_short(format!("The fetch stopped at {} MiB of spans.", MAX_BYTES >> 20), NAME_MORE),
            Self::MaxCarriedBytes => cut_short(
                format!("Only the latest {} MiB of the spans within `lookback` were kept.", MAX_CARRIED_BYTES >> 20),
                "Shorten `lookback`, or record less in each span.",
            ),
            Self::TooMany(things) => cut_short(format!("There were too many {things} to follow up."), NAME_MORE),
            Self::CutTrace => cut_short(
                "The trace store handed over only part of a large trace.".into(),
                "Raise its limit on a trace's size, or record less in each span.",
            ),
        }
    }
}

/// A store's complaint may quote the query, escaped or cut, so none of it is kept if the query held a private value.
pub(super) fn without_complaint(failure: Failure, vendor: &str) -> Failure {
    if matches!(failure.reason, Reason::Unreachable | Reason::Timeout | Reason::Interrupted) && failure.status.is_none()
    {
        return failure;
    }
    let message = match failure.status {
        Some(status) => format!("{vendor} answered {status} to a search"),
        None => format!("{vendor} could not be searched ({})", failure.reason.as_str().replace('_', " ")),
    };
    Failure { message, codes: Vec::new(), ..failure }
}

pub(super) fn sessions_not_found(sessions: &[&String]) -> Gap {
    let gap = Gap::new(
        GapKind::TraceNotFound,
        "No trace was found of a session that the incident names.",
        "Check that the agent records that id as its conversation's, and that the store has not dropped it.",
    );
    Gap { count: sessions.len(), examples: examples(sessions), ..gap }
}

pub(super) fn sessions_unsettled(sessions: &[&String]) -> Gap {
    let gap = Gap::new(
        GapKind::CutShort,
        "The store's search could not yet show all of a writer's session, which may hold a read that clears it.",
        "Set `settle` to more than the source's `search_lag`.",
    );
    Gap { count: sessions.len(), examples: examples(sessions), ..gap }
}

pub(super) fn read_in_bulk(trace_ids: &[&String]) -> Gap {
    let gap = Gap::new(
        GapKind::PartialTrace,
        format!("Only the tool calls were read of {}, not the turns around them.", count(trace_ids.len(), "trace")),
        "Put a trace id or session id in the alert to have it read whole.",
    );
    Gap { count: trace_ids.len(), examples: examples(trace_ids), ..gap }
}

pub(super) fn other_environments(count: usize, wanted: &str, seen: &[&String], all_left_out: bool) -> Gap {
    let gap = Gap::new(
        GapKind::CutShort,
        format!("Traces from environments other than {} were left out.", one_line(wanted, MAX_NAME_CHARS)),
        "If that is the same environment by another name, set the service's `environment` to the traces' name for it.",
    );
    Gap { count, examples: examples(seen), inconclusive: all_left_out, ..gap }
}

/// They are cut by the report, once it has redacted them.
fn examples(names: &[&String]) -> Vec<String> {
    names.iter().take(MAX_EXAMPLES).map(|name| (*name).clone()).collect()
}
