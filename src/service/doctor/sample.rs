//! A few recent traces, and how much of their tool calls was recorded.

use std::collections::BTreeSet;

use crate::analysis::trace::{ProblemKind, Recording};
use crate::vendors::http::Failure;
use crate::vendors::sources::{Lookup, Search, Source, Spans, Target, Window};

/// Each may cost a request, and some vendors allow fewer than one a second.
const MAX_TRACES: usize = 10;

#[derive(Default)]
pub(super) struct Sample {
    pub traces: usize,
    /// Whether the store has more than were read.
    pub is_partial: bool,
    pub calls: usize,
    pub with_arguments: usize,
    pub tools_without_arguments: BTreeSet<String>,
    /// Calls whose arguments or result were cut short.
    pub cut: usize,
    pub has_sessions: bool,
    pub services: BTreeSet<String>,
    /// Ways in which the spans misstate who made their calls.
    pub tracing_faults: Vec<String>,
}

impl Sample {
    /// Of one service, or of any.
    pub async fn take(source: &Source, service: Option<&str>, window: Window) -> Result<Self, Failure> {
        let services = Vec::from_iter(service.map(String::from));
        let search = Search { target: Target::ToolCalls, services, window, limit: MAX_TRACES };
        let mut found = source.search(&search).await?;
        let (is_partial, mut traces) = (found.more || found.hits.len() > MAX_TRACES, Vec::new());
        found.hits.sort_by_key(|hit| std::cmp::Reverse(hit.when));
        for hit in found.hits.into_iter().take(MAX_TRACES) {
            let services = Vec::from_iter(hit.project.into_iter().chain(service.map(String::from)));
            let spans = match hit.excerpt {
                // An excerpt names its service, but a call's session and arguments may be on the spans around it.
                Some(excerpt) if service.is_none() => Some(excerpt),
                _ => source.trace(Lookup { trace_id: &hit.trace_id, services: &services, window }).await?,
            };
            traces.extend(spans);
        }
        Ok(Self { is_partial, ..Self::of(&traces) })
    }

    fn of(traces: &[Spans]) -> Self {
        // All together, since a session that users share shows only across their traces.
        let history = Recording::history_of(&Vec::from_iter(traces.iter().map(|trace| &*trace.recording)));
        let faults = history.problems.iter().filter(|problem| problem.kind == ProblemKind::FaultyTracing);
        let mut sample = Self {
            traces: traces.len(),
            has_sessions: traces.iter().any(|trace| trace.outline.session.is_some()),
            tracing_faults: faults.map(ToString::to_string).collect(),
            ..Self::default()
        };
        for call in history.agent_calls().filter(|call| !call.container) {
            sample.calls += 1;
            sample.cut += usize::from(call.args.cut || call.result.cut);
            sample.services.extend(call.origin.service.as_deref().map(String::from));
            if call.args.is_absent() {
                sample.tools_without_arguments.insert(call.tool.to_string());
            } else {
                sample.with_arguments += 1;
            }
        }
        sample
    }
}
