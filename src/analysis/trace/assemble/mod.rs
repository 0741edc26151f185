//! Joins spans into a history: one call for each execution, with its actor, its turn and its place in time.
//!
//! The result does not depend on the order in which spans were read.

mod actors;
mod clock;
mod copies;
mod delegation;
mod environments;
mod halves;
mod other_ids;
mod parameters;
mod requests;
mod tracing_faults;
mod tree;

use std::cmp::Ordering;

use foldhash::{HashMap, HashMapExt, HashSet};
use sha2::{Digest, Sha256};

pub(crate) use self::environments::is_same_environment;
use self::tree::Tree;
use super::span::{Execution, Role, Span};
use super::{ActorId, History, Interval, Moment, Name, Recording, ToolCall, pause};

/// A call, and what is known of it only while the history is being put together.
struct Draft {
    call: ToolCall,
    /// Its span's place in the tree.
    span: usize,
    turn: Turn,
}

/// What says which calls were issued together.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Turn {
    /// The model's answer in this span asked for them.
    Requested(usize),
    /// The log says so.
    Named(Name),
    /// The log names no turn.
    Alone,
    /// The trace does not say, so calls that one actor had running at once are taken as one turn.
    Unknown,
}

pub(super) fn history(recording: Recording) -> History {
    let Recording { mut spans, document_starts, definitions, mut problems, clocks, exported, mut partial_traces } =
        recording;
    problems.extend(clocks.problems(spans.iter().filter(|span| span.start.is_some()).count()));
    problems.extend(other_ids::problems(&spans));

    copies::drop_overlap(&mut spans, &document_starts);
    halves::join(&mut spans);
    environments::unify(&mut spans);
    problems.extend(environments::doubt(&spans));
    let mut tree = Tree::new(spans);
    problems.extend(tracing_faults::split_shared_sessions(&mut tree));
    problems.extend(tracing_faults::parentless_calls(&tree.spans));
    problems.sort();
    problems.dedup();
    delegation::adopt_sub_agents(&mut tree);
    let turns = requests::link(&mut tree.spans, &tree.scopes);
    tree.unchain(|call| turns.get(&call).map(|&(answer, _)| answer));
    requests::attach_plans(&mut tree.spans);
    parameters::name_arguments(&mut tree.spans, &definitions);
    parameters::name_bare_arguments(&mut tree.spans);
    let trace_ids = tree.trace_ids();
    let mut drafts = drafts(&mut tree, &turns);
    clock::place(&mut drafts);
    let actors = actors::assign(&tree, &mut drafts);
    let actors = clock::order_turns(&mut drafts, actors);
    name_calls(&tree, &mut drafts);
    partial_traces.append(&mut tree.partial_traces);

    History {
        trace_ids,
        partial_traces,
        calls: drafts.into_iter().map(|draft| draft.call).collect(),
        actors,
        definitions,
        problems,
        exported,
        neighbours: Default::default(),
    }
}

/// A stable sort for big items, which it moves once and does not copy aside.
fn sort_in_place<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K, tie: impl Fn(&T, &T) -> Ordering) {
    if !items.is_sorted_by_key(&key) {
        items.sort_by_cached_key(&key);
    }
    items.chunk_by_mut(|a, b| key(a) == key(b)).for_each(|tied| tied.sort_by(&tie));
}

/// Takes each call out of its span, so that the two are never in memory together.
fn drafts(tree: &mut Tree, requested: &HashMap<usize, (usize, u32)>) -> Vec<Draft> {
    let mut drafts = Vec::with_capacity(tree.spans.iter().filter(|span| span.execution().is_some()).count());
    let mut client_requests = HashMap::<usize, Box<Vec<Name>>>::default();
    for (span, tool) in tree.spans.iter().zip(&tree.enclosing_tool) {
        if let (Role::Client(request), Some(tool)) = (&span.role, tool) {
            client_requests.entry(*tool).or_default().push(request.clone());
        }
    }
    for (index, span) in tree.spans.iter_mut().enumerate() {
        let Some(execution) = span.take_execution() else { continue };
        let Execution { tool, call_id, plan, args, result, error, never_ended, attributes, logged } = *execution;
        let Span { trace_id, id, start, end, session, agent, origin, .. } = span;
        let (turn, position) = match (&logged, requested.get(&index)) {
            (Some(logged), _) => (logged.turn.clone().map_or(Turn::Alone, Turn::Named), index as u32),
            (None, Some(&(model, position))) => (Turn::Requested(model), position),
            (None, None) => (Turn::Unknown, 0),
        };
        let (span_id, change) = logged.map_or((id.clone(), None), |logged| (logged.span_id, logged.change));
        let call = ToolCall {
            id: call_id.or_else(|| id.clone()).unwrap_or_default(),
            trace_id: trace_id.clone(),
            span_id,
            session: session.clone().unwrap_or_else(|| trace_id.clone()),
            agent: agent.clone(),
            origin: origin.clone(),
            tool,
            plan,
            args,
            result,
            error: error.map(|text| if pause::is_pause(&text) { pause::NOTICE } else { text }),
            attributes,
            client_requests: client_requests.remove(&index),
            start: *start,
            end: *end,
            never_ended,
            parent: None,
            container: false,
            change,
            actor: ActorId::default(),
            decided: Moment::default(),
            turns_taken: 0,
            position,
            during: Interval::default(),
            untimed: false,
        };
        drafts.push(Draft { call, span: index, turn });
    }
    drafts
}

/// Gives each call an id that is unique in its trace, and then its container's.
fn name_calls(tree: &Tree, drafts: &mut [Draft]) {
    for Draft { call, .. } in drafts.iter_mut() {
        if call.id.is_empty() {
            // From its content, so that a finding's id is the same in any extract of the log.
            let mut args = call.args.peek().into_owned();
            args.sort_all_objects();
            let content = format!("{} {} {:?} {args}", call.session, call.tool, call.start);
            call.id = format!("call-{}", hex::encode(&Sha256::digest(content)[..4])).into();
        }
    }
    let mut uses = HashMap::with_capacity(drafts.len());
    for Draft { call: ToolCall { trace_id, id, .. }, .. } in drafts.iter_mut() {
        let uses = *uses.entry((&*trace_id, id.clone())).and_modify(|uses| *uses += 1).or_insert(1_u32);
        if uses > 1 {
            *id = format!("{id}#{uses}").into();
        }
    }
    drop(uses);
    let enclosing: HashSet<usize> = drafts.iter().filter_map(|draft| tree.enclosing_tool[draft.span]).collect();
    let spans = drafts.iter().enumerate().map(|(index, draft)| (draft.span, index));
    let containers: HashMap<usize, usize> = spans.filter(|(span, _)| enclosing.contains(span)).collect();
    for index in 0..drafts.len() {
        if let Some(&container) = tree.enclosing_tool[drafts[index].span].and_then(|span| containers.get(&span)) {
            drafts[container].call.container = true;
            drafts[index].call.parent = Some(drafts[container].call.id.clone());
        }
    }
}
