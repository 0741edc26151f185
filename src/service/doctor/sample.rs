//! A few recent traces, and how much of their tool calls was recorded.

use std::collections::BTreeSet;

use crate::analysis::trace::Recording;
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
}

impl Sample {
    /// Of one service, or of any.
    pub async fn take(source: &Source, service: Option<&str>, window: Window) -> Result<Self, Failure> {
        let services = Vec::from_iter(service.map(String::from));
        let search = Search { target: Target::ToolCalls, services, window, limit: MAX_TRACES };
        let mut found = source.search(&search).await?;
        let mut sample = Self { is_partial: found.more || found.hits.len() > MAX_TRACES, ..Self::default() };
        found.hits.sort_by_key(|hit| std::cmp::Reverse(hit.when));
        for hit in found.hits.into_iter().take(MAX_TRACES) {
            let services = Vec::from_iter(hit.project.into_iter().chain(service.map(String::from)));
            let spans = match hit.excerpt {
                // An excerpt names its service, but a call's session and arguments may be on the spans around it.
                Some(excerpt) if service.is_none() => Some(excerpt),
                _ => source.trace(Lookup { trace_id: &hit.trace_id, services: &services, window }).await?,
            };
            spans.iter().for_each(|spans| sample.add(spans));
        }
        Ok(sample)
    }

    fn add(&mut self, trace: &Spans) {
        self.traces += 1;
        self.has_sessions |= trace.outline.session.is_some();
        for call in Recording::history_of(&[&trace.recording]).agent_calls().filter(|call| !call.container) {
            self.calls += 1;
            self.cut += usize::from(call.args.cut || call.result.cut);
            self.services.extend(call.origin.service.as_deref().map(String::from));
            if call.args.is_absent() {
                self.tools_without_arguments.insert(call.tool.to_string());
            } else {
                self.with_arguments += 1;
            }
        }
    }
}
