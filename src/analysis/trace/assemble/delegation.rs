//! Finds the call that started a sub-agent, where the instrumentation put their spans side by side.
//!
//! Running inside a call's time is not enough: a slow write may span the whole run of a quick rival.

use foldhash::{HashMap, HashSet};

use super::Tree;
use crate::analysis::trace::Name;
use crate::analysis::trace::span::{Role, Span};

/// How many of the calls that started last before an agent are considered.
const MAX_CANDIDATES: usize = 32;
const MAX_AGENT_DEPTH: usize = 32;
/// Spans may be rounded to the millisecond.
const TOLERANCE_NANOS: i64 = 1_000_000;
/// A call that does nothing but run an agent outlasts it by less than one part in this many.
const CLOSE_FIT: i64 = 50;

pub(super) fn adopt_sub_agents(tree: &mut Tree) {
    let is_orphan =
        |&index: &usize| matches!(tree.spans[index].role, Role::Agent) && tree.enclosing_tool[index].is_none();
    let agents: Vec<usize> = (0..tree.spans.len()).filter(is_orphan).collect();
    if agents.len() < 2 {
        return;
    }
    let mut busy: HashSet<usize> = HashSet::default();
    let mut thinking = HashSet::default();
    let mut calls = HashMap::<&Name, Vec<usize>>::default();
    for (index, span) in tree.spans.iter().enumerate() {
        match span.role {
            Role::Tool(_) if !span.is_logged() => calls.entry(session(span)).or_default().push(index),
            Role::Model(_) => thinking.extend(tree.scopes[index]),
            Role::Agent => busy.extend(tree.enclosing_tool[index]),
            _ => {}
        }
    }

    let mut adoptions = Vec::new();
    for agent in agents {
        let span = &tree.spans[agent];
        let Some((calls, start)) = calls.get(session(span)).zip(span.start) else { continue };
        let started = calls.partition_point(|&call| tree.spans[call].start <= Some(start.plus(TOLERANCE_NANOS)));
        let candidates = calls[..started].iter().rev().take(MAX_CANDIDATES).filter(|call| !busy.contains(call));
        let fitting = candidates.filter_map(|&call| {
            let slack = slack(&tree.spans[call], span)?;
            let is_close = thinking.contains(&agent) && slack.saturating_mul(CLOSE_FIT) < duration(span)?;
            ((is_close || is_named_after(&tree.spans[call], span)) && !is_within(tree, call, agent))
                .then_some((slack, call))
        });
        if let Some((_, call)) = fitting.min() {
            busy.insert(call);
            adoptions.push((agent, call));
        }
    }
    tree.graft(&adoptions);
}

fn session(span: &Span) -> &Name {
    span.session.as_ref().unwrap_or(&span.trace_id)
}

fn duration(span: &Span) -> Option<i64> {
    Some(span.end?.0.saturating_sub(span.start?.0))
}

/// By how much the call outlasts the agent, if it does.
fn slack(call: &Span, agent: &Span) -> Option<i64> {
    (call.end?.plus(TOLERANCE_NANOS) >= agent.end?)
        .then_some(duration(call)?.saturating_sub(duration(agent)?).saturating_abs())
}

/// As `ask_math_specialist` is after `Math Specialist`. An agent's own calls may be too, so they do not count.
fn is_named_after(call: &Span, agent: &Span) -> bool {
    let letters = |name: &str| name.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
    let Some((execution, name)) = call.execution().zip(agent.agent.as_deref()) else { return false };
    let (tool, name) = (letters(&execution.tool), letters(name));
    let delegates =
        |verb: &str| ["", "ask", "call", "run", "invoke", "consult", "delegateto", "transferto"].contains(&verb);
    call.agent != agent.agent && !name.is_empty() && tool.split_once(&name).is_some_and(|(verb, _)| delegates(verb))
}

fn is_within(tree: &Tree, span: usize, agent: usize) -> bool {
    std::iter::successors(tree.scopes[span], |&scope| tree.scopes[scope])
        .take(MAX_AGENT_DEPTH)
        .any(|scope| scope == agent)
}
