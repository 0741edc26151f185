//! Finds a field that seems to tell apart the actors of a log whose sessions do not.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::analysis::trace::span::{OtherId, Span};
use crate::analysis::trace::text::excerpt;
use crate::analysis::trace::{InputProblem, ProblemKind};

const MAX_NAME_CHARS: usize = 64;

/// A value that comes back after another marks interleaved work. One for each call, or for each run in turn, never does.
pub(super) fn problems(spans: &[Span]) -> Vec<InputProblem> {
    let mut lines: Vec<&Span> = spans.iter().filter(|span| !other_ids(span).is_empty()).collect();
    let sessions: HashSet<_> = lines.iter().filter_map(|span| span.session.as_ref()).collect();
    lines.retain(|span| span.session.is_none() || sessions.len() == 1);
    lines.sort_by_key(|span| span.start);

    let (mut latest, mut seen, mut fields) = (HashMap::default(), HashSet::default(), BTreeSet::new());
    for span in lines {
        for OtherId { field, value } in other_ids(span) {
            let series = (&span.trace_id, &span.agent, field);
            if latest.insert(series, value) != Some(value) && !seen.insert((series, value)) {
                fields.insert(excerpt(field, MAX_NAME_CHARS));
            }
        }
    }
    let message = |name| {
        format!("\"{name}\" alternates among calls that were read as one session's; if it means \"session\", rename it")
    };
    fields.into_iter().map(|name| InputProblem::new(ProblemKind::UnknownField, message(name))).collect()
}

fn other_ids(span: &Span) -> &[OtherId] {
    span.execution().and_then(|call| call.logged.as_ref()).map_or(&[], |logged| &logged.other_ids)
}
