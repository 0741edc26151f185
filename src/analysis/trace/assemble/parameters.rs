//! Names the arguments that a span recorded only by position, from its tool's definition or from other calls.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value};

use crate::analysis::trace::span::{Execution, Role, Span};
use crate::analysis::trace::{Name, Payload, ToolDefinition};

/// A shorter value may be under another key by chance.
const MIN_TELLING_BYTES: usize = 3;
/// LangChain's name for a lone string, whatever its parameter is called.
const LONE_INPUT: &str = "input";

pub(super) fn name_arguments(spans: &mut [Span], definitions: &BTreeMap<Name, ToolDefinition>) {
    for span in spans.iter_mut().filter(|span| !span.is_logged()) {
        if let Role::Tool(call) = &mut span.role
            && let Some(definition) = definitions.get(&call.tool)
            && let Some(named) = named(&call.args, &definition.parameters)
        {
            call.args = Payload::from_parts(&named, call.args.original(), call.args.cut);
        }
    }
}

/// `None` if they have their names already.
fn named(arguments: &Payload, parameters: &[String]) -> Option<Value> {
    let is_declared = |key: &str| parameters.iter().any(|parameter| parameter == key);
    match (arguments.peek().into_owned(), parameters) {
        (Value::String(_), _) if arguments.cut => None,
        (bare @ (Value::String(_) | Value::Number(_)), [only]) => Some(Value::from_iter([(only, bare)])),
        (Value::Object(mut given), [only]) if given.len() == 1 && given.contains_key(LONE_INPUT) => {
            Some(Value::from_iter([(only, given[LONE_INPUT].take())]))
        }
        (Value::Object(given), _) if given.contains_key("arg0") && !is_declared("arg0") => {
            let name = |key: &str| parameters.get(key.strip_prefix("arg")?.parse::<usize>().ok()?).cloned();
            Some(given.into_iter().map(|(key, value)| (name(&key).unwrap_or(key), value)).collect())
        }
        _ => None,
    }
}

/// Gives a tool's one argument the same name in every call, whichever traces happen to have named it.
pub(super) fn name_bare_arguments(spans: &mut [Span]) {
    let mut bare = HashMap::<&Name, Vec<&Execution>>::default();
    for call in spans.iter().filter_map(Span::execution).filter(|call| is_bare(call)) {
        bare.entry(&call.tool).or_default().push(call);
    }
    if bare.is_empty() {
        return;
    }
    let mut names = names_in_own_calls(spans, &bare);
    bare.retain(|tool, _| !names.contains_key(*tool));
    names.extend(names_by_value(spans, &bare));
    for span in spans {
        if let Role::Tool(call) = &mut span.role
            && let Some(name) = names.get(&call.tool).filter(|_| is_bare(call))
        {
            let args = call.args.peek().into_owned();
            call.args = Payload::of(&Value::from_iter([(name, args.get(LONE_INPUT).cloned().unwrap_or(args))]));
        }
    }
}

type BareCalls<'a> = HashMap<&'a Name, Vec<&'a Execution>>;

/// A log's arguments are left as their author wrote them.
fn is_bare(call: &Execution) -> bool {
    let is_scalar = call.args.json().starts_with(|first: char| matches!(first, '"' | '-' | '0'..='9'));
    (is_scalar || is_lone_input(&call.args)) && call.logged.is_none() && !call.args.cut && call.args.json() != "\"\""
}

fn is_lone_input(arguments: &Payload) -> bool {
    let is_lone = |args: &Map<String, Value>| args.len() == 1 && args.get(LONE_INPUT).is_some_and(Value::is_string);
    // Few are worth parsing.
    arguments.json().trim_start_matches(['{', '"', ' ', '\n']).starts_with(LONE_INPUT)
        && arguments.peek().as_object().is_some_and(is_lone)
}

/// For each tool, the name on which its calls with one named argument agree.
fn names_in_own_calls(spans: &[Span], bare: &BareCalls) -> HashMap<Name, String> {
    let mut names = HashMap::<&Name, Option<String>>::default();
    for call in spans.iter().filter_map(Span::execution).filter(|call| bare.contains_key(&call.tool) && !call.args.cut)
    {
        let args = call.args.peek();
        if let Some(key) = args.as_object().filter(|args| args.len() == 1).and_then(|args| args.keys().next()) {
            let known = names.entry(&call.tool).or_insert_with(|| Some(key.clone()));
            // Any other name is the parameter's own.
            match known.as_deref() {
                Some(LONE_INPUT) => *known = Some(key.clone()),
                Some(name) if name != key && key != LONE_INPUT => *known = None,
                _ => {}
            }
        }
    }
    names.into_iter().filter_map(|(tool, name)| Some((tool.clone(), name?))).collect()
}

/// For each tool, the key under which other calls are given the same values.
fn names_by_value(spans: &[Span], bare: &BareCalls) -> HashMap<Name, String> {
    let value =
        |call: &Execution| call.args.peek().as_str().filter(|it| it.len() >= MIN_TELLING_BYTES).map(str::to_owned);
    let values = bare.values().flatten().filter_map(|call| value(call));
    let mut keys: HashMap<String, HashSet<String>> = values.map(|value| (value, HashSet::default())).collect();
    if keys.is_empty() {
        return HashMap::default();
    }
    for call in spans.iter().filter_map(Span::execution) {
        call.args.each_scalar(&mut |key, text| {
            if let Some(keys) = keys.get_mut(text).filter(|keys| !key.is_empty() && !keys.contains(key)) {
                keys.insert(key.to_owned());
            }
        });
    }
    let name = |calls: &[&Execution]| {
        let mut votes = HashMap::<&String, usize>::default();
        // A result that repeats the value shows it to be the record's key, and not a search for one.
        for value in calls.iter().filter_map(|call| value(call).filter(|value| has_field(&call.result, value))) {
            keys.get(&value).into_iter().flatten().for_each(|key| *votes.entry(key).or_default() += 1);
        }
        let most = *votes.values().max()?;
        votes.retain(|_, count| *count == most);
        votes.keys().next().filter(|_| votes.len() == 1).map(|&key| key.clone())
    };
    bare.iter().filter_map(|(&tool, calls)| Some((tool.clone(), name(calls)?))).collect()
}

fn has_field(record: &Payload, value: &str) -> bool {
    record.peek().as_object().is_some_and(|fields| fields.values().any(|field| field == value))
}
