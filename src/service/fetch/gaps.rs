//! What a fetch could not fetch, in words for the report's `coverage`.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::cursor::MAX_CARRIED_BYTES;
use super::traces::MAX_BYTES;
use crate::analysis::report::{Gap, GapKind};
use crate::analysis::trace::text::one_line;
use crate::vendors::http::{Failure, Reason};
use crate::vendors::sources::MAX_UNLISTED_PROJECTS;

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
    /// A search listed a trace that the store then did not hand over.
    MissingTrace,
    /// A search by value did not list a trace that is known to hold the value.
    BlindSearch,
}

impl Shortfall {
    /// Whether the next request would fail too, so that later stages need not try.
    pub fn ends_the_fetch(&self) -> bool {
        let Self::Failed(failure) = self else { return false };
        failure.retryable || matches!(failure.reason, Reason::Unauthorized | Reason::Redirected | Reason::Billing)
    }

    pub fn gap(&self) -> Gap {
        const READ_LESS: &str = "Shorten `lookback`, or the source's `reach`.";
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
                "Raise `max_traces`, or shorten `lookback`.",
            ),
            Self::MaxBytes => cut_short(format!("The fetch stopped at {} MiB of spans.", MAX_BYTES >> 20), READ_LESS),
            Self::MaxCarriedBytes => cut_short(
                format!("Only the latest {} MiB of the spans within `lookback` were kept.", MAX_CARRIED_BYTES >> 20),
                "Shorten `lookback`, or record less in each span.",
            ),
            Self::TooMany(things) => cut_short(format!("There were too many {things} to follow up."), READ_LESS),
            Self::CutTrace => cut_short(
                "The trace store handed over only part of a large trace.".into(),
                "Raise its limit on a trace's size, or record less in each span.",
            ),
            Self::MissingTrace => cut_short(
                "The trace store listed a trace, and then did not hand it over.".into(),
                "Check the store's health and retention, then try again.",
            ),
            Self::BlindSearch => cut_short(
                "The trace store cannot search these agents' arguments, so a record's earlier calls were not read."
                    .into(),
                "Record each call's arguments as one JSON string, or investigate the time of those calls.",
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
    about(sessions.iter().map(|session| session.as_str()), gap)
}

/// `records` are redacted.
pub(super) fn records_not_found(records: &[String], since: DateTime<Utc>) -> Gap {
    let names = Vec::from_iter(records.iter().take(MAX_EXAMPLES).map(String::as_str)).join(", ");
    let gap = Gap::new(
        GapKind::RecordNotFound,
        format!("No tool call on {names} was found since {} UTC.", since.format("%Y-%m-%d %H:%M")),
        "Check that the tools spell it so, or raise the source's `reach`.",
    );
    about(records.iter().map(String::as_str), gap)
}

pub(super) fn sessions_unsettled(sessions: &BTreeSet<String>) -> Gap {
    let gap = Gap::new(
        GapKind::CutShort,
        "The store's search could not yet show all of a writer's session, which may hold a read that clears it.",
        "Set `settle` to more than the source's `search_lag`.",
    );
    about(sessions.iter().map(String::as_str), gap)
}

pub(super) fn not_searchable_yet(vendor: &str, horizon: DateTime<Utc>, lag: Duration) -> Gap {
    let (horizon, lag) = (horizon.format("%H:%M:%S"), humantime::format_duration(lag));
    Gap::new(
        GapKind::CutShort,
        format!("{vendor} could not yet show what happened after {horizon} UTC."),
        format!("Investigate again {lag} after the window's end, or raise `settle`."),
    )
}

pub(super) fn too_many_projects(vendor: &str) -> Gap {
    Gap::new(
        GapKind::CutShort,
        format!("{vendor} has over {MAX_UNLISTED_PROJECTS} projects, so only the service's own were searched."),
        "List those that hold agents in the source's `projects`.",
    )
}

/// An incident is redacted before it is stored, and a store cannot be asked for a pseudonym.
pub(super) fn private_record() -> Gap {
    Gap::new(
        GapKind::CutShort,
        "The incident names a record by a private value, which cannot be searched for before the window.",
        "Name the record by its id, or investigate the time of its calls.",
    )
}

pub(super) fn still_reading() -> Gap {
    Gap::new(
        GapKind::CutShort,
        "The rest of the window had not been read when this was written.",
        "The investigation goes on, and updates its report.",
    )
}

/// `seen` has the environment of each trace that was left out.
pub(super) fn other_environments<'a>(wanted: &str, seen: impl Iterator<Item = &'a str>) -> Gap {
    let gap = Gap::new(
        GapKind::CutShort,
        format!("Traces from environments other than {} were left out.", one_line(wanted, MAX_NAME_CHARS)),
        "If that is the same environment by another name, set the service's `environment` to the traces' name for it.",
    );
    about(seen, gap)
}

/// The examples are cut by the report, once it has redacted them.
fn about<'a>(names: impl Iterator<Item = &'a str>, gap: Gap) -> Gap {
    let names = Vec::from_iter(names);
    let examples = BTreeSet::from_iter(&names).into_iter().take(MAX_EXAMPLES).map(|name| (*name).to_owned());
    Gap { count: names.len(), examples: examples.collect(), ..gap }
}
