//! Links each tool span to the model's answer that asked for it.

use foldhash::HashMap;
use serde_json::{Map, Value};

use crate::analysis::trace::Name;
use crate::analysis::trace::span::{Execution, ModelOutput, Request, Role, Span, scalar_text};

/// How many unanswered requests for one tool are compared with a call that has no id.
const MAX_CANDIDATES: usize = 256;

/// A model's span, and a place in the list of calls that it asked for.
type RequestIndex = (usize, u32);

/// The request behind each tool span that has one. Arguments that a span lacks are taken from its request.
///
/// `spans` are in time order, so a request is met before its call, and a reused id means its latest use.
pub(super) fn link(spans: &mut [Span], scopes: &[Option<usize>]) -> HashMap<usize, RequestIndex> {
    let mut by_id = HashMap::<(Name, Name), RequestIndex>::default();
    let mut by_tool = HashMap::<(Name, Name), Vec<RequestIndex>>::default();
    let mut taken = foldhash::HashSet::<RequestIndex>::default();
    // For each agent whose latest answer was cut among its calls: the next place in that answer.
    let mut after_cut = HashMap::<(Name, Option<usize>), RequestIndex>::default();
    let mut links = HashMap::default();

    if !spans.iter().any(|span| matches!(span.role, Role::Model(_))) {
        return links;
    }
    let mut order: Vec<usize> = (0..spans.len()).filter(|&index| !spans[index].is_logged()).collect();
    order.sort_by_key(|&index| (spans[index].start, spans[index].execution().is_some()));
    for index in order {
        let trace = spans[index].trace_id.clone();
        match &spans[index].role {
            Role::Model(answer) => {
                let ModelOutput { requests, cut, .. } = &**answer;
                let agent = (trace.clone(), scopes[index]);
                match cut {
                    true => after_cut.insert(agent, (index, requests.len() as u32)),
                    false => after_cut.remove(&agent),
                };
                // Backwards, since candidates are tried from the end: the latest answer, and its first call.
                for (position, request) in requests.iter().enumerate().rev() {
                    let place = (index, position as u32);
                    by_id.extend(request.id.clone().map(|id| ((trace.clone(), id), place)));
                    by_tool.entry((trace.clone(), request.tool.clone())).or_default().push(place);
                }
            }
            Role::Tool(execution) => {
                let is_open = |place: &RequestIndex| !taken.contains(place);
                let named = execution.call_id.clone().and_then(|id| by_id.get(&(trace.clone(), id)).copied());
                let place = named.filter(is_open).or_else(|| {
                    let candidates =
                        by_tool.get(&(trace.clone(), execution.tool.clone()))?.iter().rev().take(MAX_CANDIDATES);
                    candidates
                        .copied()
                        .filter(is_open)
                        .find(|&place| request(spans, place).is_some_and(|asked| asks_for(asked, execution)))
                });
                if let Some((place, asked)) = place.and_then(|place| Some((place, request(spans, place)?.clone()))) {
                    taken.insert(place);
                    links.insert(index, place);
                    complete(&mut spans[index], asked);
                } else if let Some(next) = after_cut.get_mut(&(trace, scopes[index])) {
                    links.insert(index, *next);
                    next.1 += 1;
                }
            }
            Role::Agent | Role::Client(_) | Role::Other => {}
        }
    }
    links
}

/// Gives each call the last words of its agent. Those may be turns back, where the agent first asked for consent.
pub(super) fn attach_plans(spans: &mut [Span]) {
    let mut latest = HashMap::<(Name, Option<Name>), Name>::default();
    for span in spans.iter_mut().filter(|span| !span.is_logged()) {
        let speaker = || (span.session.as_ref().unwrap_or(&span.trace_id).clone(), span.agent.clone());
        match &mut span.role {
            Role::Model(answer) => latest.extend(answer.words.clone().map(|words| (speaker(), words))),
            Role::Tool(execution) if !latest.is_empty() => execution.plan = latest.get(&speaker()).cloned(),
            _ => {}
        }
    }
}

fn request(spans: &[Span], (model, position): RequestIndex) -> Option<&Request> {
    match &spans[model].role {
        Role::Model(answer) => answer.requests.get(position as usize),
        _ => None,
    }
}

/// Whether the span's arguments could be the request's. A tool may add defaults, and a lone one may lose its name.
fn asks_for(request: &Request, execution: &Execution) -> bool {
    if request.args.json() == execution.args.json() {
        return true;
    }
    let same = |a: &Value, b: &Value| a == b || scalar_text(a).is_some_and(|text| Some(text) == scalar_text(b));
    match (&*request.args.peek(), &*execution.args.peek()) {
        (_, Value::Null) => true,
        (Value::Object(asked), bare @ Value::Object(given)) if is_unnamed(bare, asked) => {
            asked.values().zip(given.values()).all(|(asked, given)| same(asked, given))
        }
        (Value::Object(asked), Value::Object(given)) => {
            asked.iter().all(|(key, asked)| given.get(key).map_or(execution.args.cut, |given| same(asked, given)))
        }
        (Value::Object(asked), bare) => asked.len() == 1 && asked.values().all(|asked| same(asked, bare)),
        (asked, given) => asked == given,
    }
}

/// The span recorded the arguments under none of their names.
fn is_unnamed(given: &Value, asked: &Map<String, Value>) -> bool {
    !asked.is_empty() && asked.keys().all(|key| given.get(key).is_none())
}

fn complete(span: &mut Span, asked: Request) {
    let Role::Tool(execution) = &mut span.role else { return };
    execution.call_id = execution.call_id.take().or(asked.id);
    let (given, args) = (&execution.args, asked.args);
    let lacks_names =
        || given.json() != args.json() && args.peek().as_object().is_some_and(|asked| is_unnamed(&given.peek(), asked));
    if !args.is_absent() && (given.is_absent() || given.cut && !args.cut || lacks_names()) {
        execution.args = args;
    }
}
