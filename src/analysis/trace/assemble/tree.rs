//! Spans as a tree: each counted once, with what it inherits from its ancestors.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::copies::distinct;
use crate::analysis::trace::span::{Execution, Role, Span, is_same_tool};
use crate::analysis::trace::{Name, Payload, Time};

pub(super) struct Tree {
    /// Spans in time order, then logged calls in the order of their lines.
    pub(super) spans: Vec<Span>,
    pub(super) parents: Vec<Option<usize>>,
    /// Every span, each after its parent.
    pub(super) top_down: Vec<usize>,
    pub(super) enclosing_tool: Vec<Option<usize>>,
    /// For each span, the nearest agent or tool span above it.
    pub(super) scopes: Vec<Option<usize>>,
    pub(super) partial_traces: BTreeSet<Name>,
}

impl Tree {
    pub(super) fn new(spans: Vec<Span>) -> Self {
        let spans = distinct(spans);
        let (mut parents, partial_traces) = parents(&spans);
        let top_down = top_down(&mut parents);
        let none = vec![None; spans.len()];
        let mut tree = Self { enclosing_tool: none.clone(), scopes: none, spans, parents, top_down, partial_traces };
        tree.inherit();
        tree.merge_twin_spans();
        tree.merge_nested_spans();
        tree.find_enclosures();
        tree
    }

    /// Gives spans new parents.
    pub(super) fn graft(&mut self, children_and_parents: &[(usize, usize)]) {
        if children_and_parents.is_empty() {
            return;
        }
        for &(child, parent) in children_and_parents {
            self.parents[child] = Some(parent);
        }
        self.top_down = top_down(&mut self.parents);
        self.find_enclosures();
    }

    /// Puts side by side the calls that one answer of a model asked for. A tracer that keeps one current span nests them.
    pub(super) fn unchain(&mut self, answer_behind: impl Fn(usize) -> Option<usize>) {
        let mut has_moved = false;
        for &index in &self.top_down {
            let Some((outer, answer)) = self.enclosing_tool[index].and_then(|it| Some((it, answer_behind(it)?))) else {
                continue;
            };
            if answer_behind(index) == Some(answer) {
                self.parents[index] = self.parents[outer];
                has_moved = true;
            }
        }
        if has_moved {
            self.find_enclosures();
        }
    }

    fn find_enclosures(&mut self) {
        for &index in &self.top_down {
            (self.scopes[index], self.enclosing_tool[index]) = match self.parents[index] {
                None => (None, None),
                Some(parent) => match self.spans[parent].role {
                    Role::Tool(_) => (Some(parent), Some(parent)),
                    Role::Agent => (Some(parent), self.enclosing_tool[parent]),
                    Role::Model(_) | Role::Client(_) | Role::Other => {
                        (self.scopes[parent], self.enclosing_tool[parent])
                    }
                },
            };
        }
    }

    /// The agents' traces, earliest first.
    pub(super) fn trace_ids(&self) -> Vec<Name> {
        let mut starts = HashMap::<&Name, Time>::default();
        for span in self.spans.iter().filter(|span| !span.is_outside_change()) {
            let start = span.start.unwrap_or(Time(i64::MAX));
            starts.entry(&span.trace_id).and_modify(|first| *first = start.min(*first)).or_insert(start);
        }
        let mut traces: Vec<_> = starts.into_iter().map(|(id, start)| (start, id)).collect();
        traces.sort_unstable();
        traces.into_iter().map(|(_, id)| id.clone()).collect()
    }

    /// A session is often recorded only on an ancestor, or on a model's span beside the call.
    fn inherit(&mut self) {
        for &index in &self.top_down {
            let Some(parent) = self.parents[index] else { continue };
            let Span { session, agent, .. } = &self.spans[parent];
            let (session, agent) = (session.clone(), agent.clone());
            let span = &mut self.spans[index];
            span.session = span.session.take().or(session);
            span.agent = span.agent.take().or(agent);
        }
        let mut sessions = HashMap::<Name, Name>::default();
        for span in self.spans.iter().filter(|span| !span.is_logged()) {
            if let Some(session) = &span.session {
                sessions.entry(span.trace_id.clone()).or_insert_with(|| session.clone());
            }
        }
        for span in self.spans.iter_mut().filter(|span| span.session.is_none()) {
            span.session = sessions.get(&span.trace_id).cloned();
        }
    }

    /// Two instrumentations at once record one call twice, side by side.
    fn merge_twin_spans(&mut self) {
        let mut latest = HashMap::<(Name, Name), usize>::default();
        for index in 0..self.spans.len() {
            let span = &self.spans[index];
            let Some(call_id) = span.execution().filter(|_| !span.is_logged()).and_then(|own| own.call_id.clone())
            else {
                continue;
            };
            let first = latest.entry((span.trace_id.clone(), call_id)).or_insert(index);
            if *first != index && span.start < self.spans[*first].end && self.is_same_call(*first, index) {
                self.absorb(*first, index);
            } else {
                *first = index;
            }
        }
    }

    /// A framework, its MCP client and the MCP server each wrap the same call in a span.
    fn merge_nested_spans(&mut self) {
        // The nearest tool span above each span, unless an agent's is nearer.
        let mut wrapping = vec![None; self.spans.len()];
        for place in 0..self.top_down.len() {
            let index = self.top_down[place];
            wrapping[index] = self.parents[index].and_then(|parent| match self.spans[parent].role {
                Role::Tool(_) => Some(parent),
                Role::Agent => None,
                Role::Model(_) | Role::Client(_) | Role::Other => wrapping[parent],
            });
            if let Some(outer) = wrapping[index].filter(|&outer| self.is_same_call(outer, index)) {
                self.absorb(outer, index);
            }
        }
    }

    fn is_same_call(&self, one: usize, other: usize) -> bool {
        let Some((one, other)) = self.spans[one].execution().zip(self.spans[other].execution()) else { return false };
        let ids_differ = one.call_id.is_some() && other.call_id.is_some() && one.call_id != other.call_id;
        !ids_differ && is_same_tool(&one.tool, &other.tool) && agree(&one.args, &other.args)
    }

    /// Keeps one span of a call, with what only the other recorded.
    fn absorb(&mut self, kept: usize, dropped: usize) {
        let Role::Tool(other) = std::mem::replace(&mut self.spans[dropped].role, Role::Other) else { return };
        let Role::Tool(kept) = &mut self.spans[kept].role else { return };
        let Execution { call_id, args, result, error, .. } = *other;
        kept.call_id = kept.call_id.take().or(call_id);
        kept.error = kept.error.take().filter(|text| !text.is_empty() || error.is_none()).or(error);
        for (own, other) in [(&mut kept.args, args), (&mut kept.result, result)] {
            if !other.is_absent() && (own.is_absent() || own.cut && !other.cut) {
                *own = other;
            }
        }
    }
}

fn agree(one: &Payload, other: &Payload) -> bool {
    one.has_same_value(other) || [one, other].iter().any(|payload| payload.is_absent() || payload.cut)
}

fn parents(spans: &[Span]) -> (Vec<Option<usize>>, BTreeSet<Name>) {
    let wanted: foldhash::HashSet<&Name> = spans.iter().filter_map(|span| span.parent.as_ref()).collect();
    let mut in_trace = HashMap::default();
    // A log may give a sub-agent a trace of its own, and still name the call that started it.
    let mut in_any_log = HashMap::default();
    for (index, span) in spans.iter().enumerate() {
        let Some(id) = span.id.as_ref().filter(|id| wanted.contains(id)) else { continue };
        in_trace.entry((&span.trace_id, id)).or_insert(index);
        if span.is_logged() {
            in_any_log.entry(id).or_insert(index);
        }
    }
    let mut partial_traces = BTreeSet::new();
    let find = |span: &Span| {
        let id = span.parent.as_ref()?;
        let parent = in_trace.get(&(&span.trace_id, id)).or_else(|| in_any_log.get(id).filter(|_| span.is_logged()));
        if parent.is_none() && !span.is_logged() {
            partial_traces.insert(span.trace_id.clone());
        }
        parent.copied()
    };
    (spans.iter().map(find).collect(), partial_traces)
}

/// Orders spans so that parents come first. A span that is its own ancestor loses its parent.
fn top_down(parents: &mut [Option<usize>]) -> Vec<usize> {
    let mut order = Vec::with_capacity(parents.len());
    let mut reached_from = vec![None; parents.len()];
    for leaf in 0..parents.len() {
        let from = order.len();
        let mut next = Some(leaf);
        while let Some(index) = next.filter(|&index| reached_from[index].is_none()) {
            reached_from[index] = Some(leaf);
            order.push(index);
            if parents[index].is_some_and(|parent| reached_from[parent] == Some(leaf)) {
                parents[index] = None;
            }
            next = parents[index];
        }
        order[from..].reverse();
    }
    order
}
