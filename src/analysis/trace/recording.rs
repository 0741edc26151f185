//! Spans read from any number of documents, not yet joined up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;

use super::span::Span;
use super::time::Clocks;
use super::{
    ExportedFinding, History, InputProblem, Name, Payload, ProblemKind, ReadError, Time, ToolDefinition, assemble,
    formats,
};

/// The spans of one or more trace files or API responses.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub(super) spans: Vec<Span>,
    pub(super) definitions: BTreeMap<Name, ToolDefinition>,
    /// Where in `spans` each document after the first begins.
    pub(super) document_starts: Vec<usize>,
    pub(super) problems: Vec<InputProblem>,
    pub(super) clocks: Clocks,
    pub(super) exported: BTreeMap<(Name, Name), Vec<ExportedFinding>>,
    /// Traces of which their source said that it left spans out.
    pub(super) partial_traces: BTreeSet<Name>,
}

/// How much of a trace has arrived.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TraceOutline {
    /// Distinct spans.
    pub(crate) spans: usize,
    pub(crate) tool_calls: usize,
    /// A root is exported when it ends, which is after its children.
    pub(crate) has_ended_root: bool,
    pub(crate) start: Option<Time>,
    pub(crate) end: Option<Time>,
    pub(crate) session: Option<Name>,
    pub(crate) service: Option<Name>,
    pub(crate) environment: Option<Name>,
}

impl Recording {
    /// A document is held in memory whole. Larger exports can be split, and the parts merged.
    pub const MAX_DOCUMENT_BYTES: u64 = 2 << 30;

    /// Reads a document in any supported format, which is recognised by its content.
    ///
    /// A span that cannot be read is skipped, and appears under the report's `coverage`.
    pub fn read(bytes: &[u8]) -> Result<Self, ReadError> {
        formats::read(bytes)
    }

    /// Reads changes made outside any agent: records or rows with `resource`, `time`, `actor` and `value`.
    pub fn read_changes(bytes: &[u8]) -> Result<Self, ReadError> {
        formats::read_changes(bytes)
    }

    /// Adds another recording. A span that is in both counts once.
    pub fn merge(&mut self, other: Self) {
        let start = self.spans.len();
        if start > 0 && !other.spans.is_empty() {
            self.document_starts.push(start);
        }
        self.document_starts.extend(other.document_starts.iter().map(|own| start + own));
        self.append(other);
    }

    /// A file that could not be read at all, among others that could.
    pub(crate) fn unreadable(reason: String) -> Self {
        Self { problems: vec![InputProblem::new(ProblemKind::UnreadableRecord, reason)], ..Self::default() }
    }

    /// What would leave a verdict in doubt if this were analysed beside traces, whose times all have a zone.
    pub(crate) fn doubt_beside_traces(&self) -> Option<&str> {
        if !self.clocks.are_all_absolute() {
            return Some("a time has no zone, or does not count from 1970; write it like 2026-03-02T10:10:00.310Z");
        }
        self.problems.first().map(|problem| problem.message.as_str())
    }

    /// Says in each problem which file it is in.
    pub(crate) fn name_file(&mut self, name: &str) {
        for problem in &mut self.problems {
            problem.message = format!("{name}: {problem}");
        }
    }

    /// Adds a later part of the same document.
    pub(super) fn append(&mut self, mut other: Self) {
        if self.spans.capacity() == 0 {
            std::mem::swap(&mut self.spans, &mut other.spans);
        }
        self.spans.extend(other.spans);
        self.problems.extend(other.problems);
        self.clocks.add(other.clocks);
        for (call, findings) in other.exported {
            self.exported.entry(call).or_default().extend(findings);
        }
        self.partial_traces.extend(other.partial_traces);
        for (tool, definition) in other.definitions {
            self.define(tool, definition);
        }
    }

    /// Joins the spans into a history of tool calls.
    pub fn into_history(self) -> History {
        assemble::history(self)
    }

    /// The history of several recordings that others share. It shares their text in turn.
    pub(crate) fn history_of(parts: &[&Self]) -> History {
        let spans = Vec::with_capacity(parts.iter().map(|part| part.span_count()).sum());
        let mut all = Self { spans, ..Self::default() };
        // Joining rearranges the spans, so it takes its own copy of their ids and times.
        parts.iter().for_each(|&part| all.merge(part.clone()));
        all.into_history()
    }

    /// Names the service of the spans that do not say, as in a store that is divided into projects.
    pub(crate) fn assume_service(&mut self, service: &str) {
        let service = Name::from(service);
        for span in self.spans.iter_mut().filter(|span| span.origin.service.is_none()) {
            Arc::make_mut(&mut span.origin).service = Some(service.clone());
        }
    }

    /// Those of each tool span.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &Payload> {
        self.spans.iter().filter_map(Span::execution).map(|call| &call.args)
    }

    pub(crate) fn span_count(&self) -> usize {
        self.spans.len()
    }

    /// Of two definitions of a tool the longer of each part stays, so that the order of reading does not matter.
    pub(super) fn define(&mut self, tool: Name, definition: ToolDefinition) {
        let known = self.definitions.entry(tool).or_default();
        let ToolDefinition { description, parameters, schema } = definition;
        known.schema = known.schema.take().max(schema);
        if (description.len(), &description) > (known.description.len(), &known.description) {
            known.description = description;
        }
        if (parameters.len(), &parameters) > (known.parameters.len(), &known.parameters) {
            known.parameters = parameters;
        }
    }

    /// Notes that the traces of the spans from `first` on are incomplete.
    pub(super) fn mark_partial_from(&mut self, first: usize) {
        self.partial_traces.extend(self.spans[first..].iter().map(|span| span.trace_id.clone()));
    }

    pub(crate) fn outlines(&self) -> BTreeMap<Name, TraceOutline> {
        let mut outlines = BTreeMap::<Name, TraceOutline>::new();
        let mut seen = HashSet::default();
        for span in &self.spans {
            let outline = outlines.entry(span.trace_id.clone()).or_default();
            if span.id.as_ref().is_none_or(|id| seen.insert((&span.trace_id, id))) {
                outline.spans += 1;
                outline.tool_calls += usize::from(span.execution().is_some());
            }
            outline.has_ended_root |= span.parent.is_none() && span.end.is_some();
            outline.start = outline.start.into_iter().chain(span.start).min();
            outline.end = outline.end.max(span.end);
            outline.session = outline.session.take().or_else(|| span.session.clone());
            outline.service = outline.service.take().or_else(|| span.origin.service.clone());
            outline.environment = outline.environment.take().or_else(|| span.origin.environment.clone());
        }
        outlines
    }
}
