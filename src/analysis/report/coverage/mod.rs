//! What was looked at, and what could not be checked.

mod changes;
mod logs;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::named::Named;
use super::{Coverage, CrossingCounts, Gap, GapKind, Options, Scope};
use crate::analysis::detect::count;
use crate::analysis::meaning::{Access, CallMeaning, Certainty, Interpretation, Op};
use crate::analysis::trace::{History, ProblemKind, Time, ToolCall};

const MAX_EXAMPLES: usize = 5;
const RECORD_ARGUMENTS: &str = "Switch on the recording of tool arguments in the agent's instrumentation.";

pub(crate) fn coverage(history: &History, interpretation: &Interpretation, options: &Options) -> Coverage {
    let scope = &options.scope;
    // A container's children are judged in its place, so what it lacks is no gap.
    let calls: Vec<(&ToolCall, CallMeaning)> = history
        .calls
        .iter()
        .zip(interpretation.call_meanings.iter().copied())
        .filter(|(call, _)| !call.container && call.change.is_none())
        .collect();
    let mut gaps = scope.gaps.clone();
    gaps.extend(trace_gaps(history, scope).into_iter().chain(call_gaps(&calls, &interpretation.accesses)).flatten());
    gaps.extend(input_gaps(history, &interpretation.accesses).into_iter().flatten());
    gaps.extend(logs::gaps(history, &interpretation.accesses));
    // A service asks only for the changes that match.
    if scope.sources.is_empty() {
        gaps.extend(changes::unmatched(&interpretation.accesses));
    }

    let times = history.agent_calls().flat_map(|call| [call.start, call.end]).flatten();
    let (first, last) = times.fold((None, None), |(first, last): (Option<Time>, _), time| {
        (Some(first.map_or(time, |first| first.min(time))), Some(time).max(last))
    });
    let inferred: BTreeSet<&str> = calls
        .iter()
        .filter(|(_, meaning)| meaning.certainty.is_some_and(|certainty| certainty <= Certainty::Observed))
        .map(|(call, _)| &*call.tool)
        .collect();
    Coverage {
        sources: scope.sources.clone(),
        from: scope.window.map(|(from, _)| from).or(first.map(Time::to_utc)),
        to: scope.window.map(|(_, to)| to).or(last.map(Time::to_utc)),
        traces: history.trace_ids.len(),
        sessions: history.agent_calls().map(|call| &call.session).collect::<HashSet<_>>().len(),
        resources: interpretation.accesses.iter().map(|access| &access.resource.name).collect::<HashSet<_>>().len(),
        risk_level: options.risk_level,
        inferred_tools: inferred.into_iter().map(str::to_owned).collect(),
        crossings: CrossingCounts::default(),
        read_by: None,
        records: Named::new(options).records(history, interpretation),
        stages: scope.stages.clone(),
        gaps,
    }
}

/// A gap for `items`, if there are any. `cause` is given their number with `noun`, as in "3 calls".
///
/// The examples are whole, so that they can be redacted before they are cut.
fn gap<'a>(
    kind: GapKind,
    items: impl Iterator<Item = &'a str>,
    noun: &str,
    cause: impl Fn(String) -> String,
    cure: &str,
) -> Option<Gap> {
    let (number, examples) = items.fold((0, BTreeSet::new()), |(number, mut examples), item| {
        examples.insert(item);
        if examples.len() > MAX_EXAMPLES {
            examples.pop_last();
        }
        (number + 1, examples)
    });
    let examples = examples.into_iter().map(str::to_owned).collect();
    (number > 0).then(|| Gap { count: number, examples, ..Gap::new(kind, cause(count(number, noun)), cure) })
}

fn trace_gaps(history: &History, scope: &Scope) -> [Option<Gap>; 4] {
    let source_failed = scope.gaps.iter().any(|gap| gap.kind == GapKind::SourceFailed);
    let is_missing = |id: &&str| !source_failed && !history.trace_ids.iter().any(|found| **found == **id);
    let has_no_calls = history.agent_calls().next().is_none() && !source_failed;
    [
        gap(
            GapKind::TraceNotFound,
            scope.named_traces.iter().map(String::as_str).filter(is_missing),
            "trace",
            |traces| format!("{traces} that the incident names could not be found."),
            "Check the source's tenant or project, its sampling and its retention.",
        ),
        has_no_calls.then(|| Gap {
            count: history.trace_ids.len(),
            ..Gap::new(
                GapKind::NoToolCalls,
                match history.trace_ids.len() {
                    0 => "No traces were found, so there are no tool calls to check.".to_owned(),
                    traces => format!("There are no tool calls in {}.", count(traces, "trace")),
                },
                "Check that these are the agent's traces, and that its instrumentation records tool calls.",
            )
        }),
        gap(
            GapKind::PartialTrace,
            history.partial_traces.iter().map(AsRef::as_ref),
            "trace",
            |traces| format!("Some spans are missing from {traces}."),
            "Look again once the agents have finished, and check that the exporter drops nothing.",
        ),
        (scope.sampled && scope.gaps.iter().all(|gap| gap.kind != GapKind::Sampled)).then(|| {
            Gap::new(
                GapKind::Sampled,
                "The source keeps only a sample, so a call's absence proves nothing.",
                "Keep every trace that has tool calls.",
            )
        }),
    ]
}

fn input_gaps(history: &History, accesses: &[Access]) -> [Option<Gap>; 5] {
    let problems = |kind| {
        history.problems.iter().filter(move |problem| problem.kind == kind).map(|problem| problem.message.as_str())
    };
    let unread = || problems(ProblemKind::UnreadableRecord).chain(problems(ProblemKind::StrayLine));
    let inconclusive = |gap| Gap { inconclusive: true, ..gap };
    // Two names may have become one, or one name two.
    let has_damaged_name = || {
        let mut names = accesses.iter().flat_map(|access| [&*access.resource.name, &*access.call.session]);
        names.any(|name| name.contains(char::REPLACEMENT_CHARACTER))
    };
    [
        gap(
            GapKind::UnreadableSpan,
            unread(),
            "record",
            |records| format!("{records} could not be read."),
            "Mend or export again what the examples point to.",
        )
        .map(|gap| Gap {
            inconclusive: problems(ProblemKind::UnreadableRecord).next().is_some(),
            examples: unread().take(MAX_EXAMPLES).map(str::to_owned).collect(),
            ..gap
        }),
        gap(
            GapKind::UnknownField,
            problems(ProblemKind::UnknownField),
            "field",
            |fields| format!("{fields} that may matter could not be understood."),
            "Use the names and values of the plain format, or leave out what does not matter.",
        )
        .map(inconclusive),
        gap(
            GapKind::UnclearTime,
            problems(ProblemKind::UnclearTime),
            "doubt",
            |_| {
                "The unit or the zone of some times is unclear, so their order and their distances may be wrong."
                    .to_owned()
            },
            "Write each start and end like 2026-03-02T10:10:00.310Z.",
        )
        .map(inconclusive),
        gap(
            GapKind::InvalidEncoding,
            problems(ProblemKind::InvalidEncoding),
            "document",
            |documents| format!("Bytes that are not UTF-8 were replaced in {documents}."),
            "Save it as UTF-8. A trace store that cuts long attributes can leave such bytes too.",
        )
        .map(|gap| Gap { inconclusive: has_damaged_name(), ..gap }),
        gap(
            GapKind::FaultyTracing,
            problems(ProblemKind::FaultyTracing),
            "fault",
            |faults| format!("The tracing has {faults}, so calls may be put down to the wrong session or turn."),
            "Give each conversation its own session id, and pass the agent's trace context to its tools.",
        ),
    ]
}

fn call_gaps(calls: &[(&ToolCall, CallMeaning)], accesses: &[Access]) -> [Option<Gap>; 7] {
    let tools = |holds: fn(&ToolCall, &CallMeaning) -> bool| {
        calls.iter().filter(move |(call, meaning)| holds(call, meaning)).map(|(call, _)| &*call.tool)
    };
    let unknown = gap(
        GapKind::UnknownTool,
        tools(|_, meaning| meaning.certainty.is_none()),
        "call",
        |calls| format!("{calls} went to tools whose effect is not known."),
        "Describe those tools in a manifest; `racemark manifest infer` writes a draft.",
    );
    let untied = gap(
        GapKind::NoResource,
        tools(|_, meaning| meaning.untied),
        "call",
        |calls| format!("{calls} could not be tied to a resource."),
        if calls.iter().any(|(call, meaning)| meaning.untied && call.args.is_absent()) {
            RECORD_ARGUMENTS
        } else {
            "Give those tools a `resource` in the manifest that their arguments can fill."
        },
    );
    [
        untied.map(|gap| Gap {
            // Where a guess merely does not fit a whole call, that call's crossings are open, which is enough.
            inconclusive: calls.iter().any(|(call, meaning)| {
                let is_unseen =
                    call.args.is_absent() || call.args.cut || meaning.certainty == Some(Certainty::Declared);
                meaning.untied && meaning.op.mutates() && is_unseen
            }),
            ..gap
        }),
        unknown,
        gap(
            GapKind::NoArguments,
            tools(|call, meaning| {
                call.args.is_absent() && (meaning.untied || meaning.op == Op::None && meaning.certainty.is_none())
            }),
            "call",
            |calls| format!("{calls} had no arguments recorded."),
            RECORD_ARGUMENTS,
        )
        .map(|gap| Gap {
            inconclusive: calls.iter().filter(|(call, meaning)| is_blank(call, meaning)).count() > 1,
            ..gap
        }),
        gap(
            GapKind::CutArguments,
            tools(|call, _| call.args.cut),
            "call",
            |calls| format!("The arguments of {calls} were cut short."),
            "Raise the limit on attribute size; in Tempo it is distributor.max_attribute_bytes.",
        ),
        gap(
            GapKind::UncheckedCommand,
            tools(|_, meaning| meaning.unchecked),
            "call",
            |calls| format!("{calls} ran a command, a statement or a request whose effect is not known."),
            "Give the agent tools that name what they change, or report such changes with --changes.",
        ),
        gap(
            GapKind::NoTimes,
            tools(|call, _| call.start.is_none()),
            "call",
            |calls| format!("{calls} had no time, so overlaps and other sessions could not be checked."),
            "Record when each call starts and ends.",
        )
        .map(|gap| Gap { inconclusive: untimed_session_shares_a_resource(accesses), ..gap }),
        gap(
            GapKind::OverLimit,
            tools(|_, meaning| meaning.over_limit),
            "call",
            |calls| format!("{calls} went past a limit: the resources of one call, or the tools that are inferred."),
            "Describe those tools in a manifest, and give a big batch a resource that ends in `/*`.",
        )
        .map(|gap| Gap { inconclusive: true, ..gap }),
    ]
}

/// It may have changed something, and nothing says what.
fn is_blank(call: &ToolCall, meaning: &CallMeaning) -> bool {
    call.args.is_absent() && meaning.role.change.is_possible()
}

/// Whether a resource that is written is used by a session with no times and by another, which cannot be compared.
fn untimed_session_shares_a_resource(accesses: &[Access]) -> bool {
    let untimed = accesses.iter().filter(|access| access.call.untimed);
    let sessions: HashMap<&str, &str> = untimed.map(|access| (&*access.resource.name, &*access.call.session)).collect();
    let writes = accesses.iter().filter(|access| access.is_mutation());
    let written: HashSet<&str> = writes.map(|write| &*write.resource.name).collect();
    accesses.iter().any(|Access { call, resource, .. }| {
        written.contains(&*resource.name) && sessions.get(&*resource.name).is_some_and(|own| **own != *call.session)
    })
}
