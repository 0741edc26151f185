//! Joins the two lines of a call that was logged when it began and again when it ended.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::analysis::trace::span::{Execution, Phase, Role, Span};

/// How many unanswered calls of one tool and session are compared with an end.
const MAX_COMPARED: usize = 64;

pub(super) fn join(spans: &mut Vec<Span>) {
    if !spans.iter().any(may_be_start) || !spans.iter().any(may_be_end) {
        return;
    }
    let pairs = pairs(spans);
    if pairs.is_empty() {
        return;
    }
    let mut is_kept = vec![true; spans.len()];
    for (start, end) in pairs {
        let second = spans[end].clone();
        complete(&mut spans[start], second);
        is_kept[end] = false;
    }
    let mut is_kept = is_kept.into_iter();
    spans.retain(|_| is_kept.next().unwrap_or(true));

    // This log records ends, so a start that is left over had none.
    for span in spans.iter_mut().filter(|span| may_be_start(span) && phase(span) == Some(Phase::Start)) {
        if let Role::Tool(call) = &mut span.role {
            (call.never_ended, span.end) = (true, None);
        }
    }
}

/// The places of each start and its end.
fn pairs(spans: &[Span]) -> Vec<(usize, usize)> {
    let mut lines: Vec<_> = spans.iter().enumerate().filter_map(|(at, span)| Some((at, span, line(span)?))).collect();
    // A log may have its newest line first.
    lines.sort_by_key(|(_, span, _)| span.end.or(span.start).map(|time| (time, !may_be_start(span))));

    let mut open = HashMap::<_, VecDeque<(usize, &Execution)>>::default();
    let mut pairs = Vec::new();
    for (index, span, call) in lines {
        let key = (&span.trace_id, &span.agent, &span.id, &call.tool);
        if may_be_start(span) {
            open.entry(key).or_default().push_back((index, call));
        } else if let Some(starts) = open.get_mut(&key).filter(|_| may_be_end(span)) {
            let is_its_start = |&(place, start): &(usize, &Execution)| {
                if call.args.is_absent() && !start.args.is_absent() {
                    return true;
                }
                // Two whole lines with no id may be two calls, of which the first returned nothing.
                let is_linked = span.id.is_some() || phase(&spans[place]) == Some(Phase::Start);
                is_linked && call.args.has_same_value(&start.args)
            };
            let found = starts.iter().take(MAX_COMPARED).position(is_its_start);
            pairs.extend(found.and_then(|place| starts.remove(place)).map(|(start, _)| (start, index)));
        }
    }
    pairs
}

fn complete(first: &mut Span, second: Span) {
    let (Role::Tool(call), Role::Tool(ending)) = (&mut first.role, second.role) else { return };
    first.end = second.end.max(first.start);
    (call.result, call.error, call.never_ended) = (ending.result, ending.error, ending.never_ended);
    call.logged.iter_mut().for_each(|logged| logged.phase = Some(Phase::End));
}

/// The call of a log's line, as against a span, a transcript's call or a change.
fn line(span: &Span) -> Option<&Execution> {
    span.execution().filter(|call| call.logged.as_ref().is_some_and(|it| it.place.is_none() && it.change.is_none()))
}

fn phase(span: &Span) -> Option<Phase> {
    span.execution()?.logged.as_ref()?.phase
}

fn has_outcome(call: &Execution) -> bool {
    !call.result.is_absent() || call.error.is_some()
}

fn may_be_start(span: &Span) -> bool {
    let took_no_time = span.end.is_none() || span.end == span.start;
    line(span).is_some_and(|call| !has_outcome(call)) && took_no_time && phase(span) != Some(Phase::End)
}

fn may_be_end(span: &Span) -> bool {
    line(span).is_some_and(|call| has_outcome(call) || phase(span) == Some(Phase::End))
}
