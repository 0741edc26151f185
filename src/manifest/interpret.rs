//! Applies the rules of tools to a history's calls.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use regex::Regex;
use serde_json::Value;

use super::identity::is_idempotency_key;
use super::outcome::outcome;
use super::template::Template;
use super::view::View;
use super::{Access, Datum, Effect, Failure, Manifest, Op, Outcome, Patch, Resource, ToolRule};
use crate::trace::{Change, History, ToolCall};

/// What a history's calls did.
#[derive(Debug, Default)]
pub(crate) struct Interpretation<'h> {
    /// In the order of the calls.
    pub(crate) accesses: Vec<Access<'h>>,
    /// One for each call.
    pub(crate) readings: Vec<Reading>,
}

/// How one call was understood.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) op: Op,
    pub(crate) knowledge: Knowledge,
    /// It may have touched a resource that its recording does not name.
    pub(crate) untied: bool,
}

/// Where the knowledge of a tool's effect comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Knowledge {
    Declared,
    Inferred,
    Unknown,
}

impl<'h> Interpretation<'h> {
    pub(crate) fn accesses_of(&self, call: usize) -> &[Access<'h>] {
        let first = self.accesses.partition_point(|access| access.index < call);
        let count = self.accesses[first..].iter().take_while(|access| access.index == call).count();
        &self.accesses[first..first + count]
    }
}

impl Manifest {
    pub(crate) fn interpret<'h>(&self, history: &'h History) -> Interpretation<'h> {
        let mut rules = HashMap::<&str, Option<&Arc<ToolRule>>>::default();
        let mut interpretation = Interpretation::default();
        for (index, call) in history.calls.iter().enumerate() {
            let accesses = &mut interpretation.accesses;
            let reading = match (&call.change, *rules.entry(&call.tool).or_insert_with(|| self.declared(&call.tool))) {
                (Some(change), _) => outside_change(call, index, change, accesses),
                (None, Some(rule)) => apply(rule, call, index, accesses),
                (None, None) => Reading { op: Op::None, knowledge: Knowledge::Unknown, untied: false },
            };
            interpretation.readings.push(reading);
        }
        interpretation
    }
}

fn apply<'h>(rule: &Arc<ToolRule>, call: &'h ToolCall, index: usize, accesses: &mut Vec<Access<'h>>) -> Reading {
    let knowledge = if rule.inferred { Knowledge::Inferred } else { Knowledge::Declared };
    let mut reading = Reading { op: rule.op(), knowledge, untied: false };
    let view = View::new(call);
    let effects = rule.resource.iter().filter_map(|template| Some((template, effect(rule, template, &view)?)));
    let uses = rule.uses.iter().map(|template| (template, Effect::Use { pops: false }));
    let selects = rule.selects.iter().map(|template| (template, Effect::Select));
    let mut effects = effects.chain(uses).chain(selects).peekable();
    if effects.peek().is_none() {
        return reading;
    }

    let outcome = outcome(&view, rule);
    let datum = |path: &Option<_>| view.datum(path.as_ref()?);
    let token = |path| datum(path).filter(|token| *token != Datum::Null && *token != Datum::Text("".into()));
    let value = match outcome {
        _ if outcome == Outcome::Ok || rule.op().mutates() => datum(&rule.value),
        Outcome::Failed(Failure::NotFound) => Some(Datum::Null),
        _ => None,
    };
    let idempotency_key =
        token(&rule.idempotency_key).or_else(|| rule.op().mutates().then(|| named_key(&call.args.value))?);
    let first = accesses.len();
    let mut seen = foldhash::HashSet::default();
    for (template, effect) in effects {
        let mut resources = template.fill(&view);
        if resources.is_empty() && matches!(effect, Effect::Create { .. } | Effect::Send) {
            resources.extend(template.collection());
        }
        // A call that failed touched nothing, whatever it lacked.
        reading.untied |= resources.is_empty() && matches!(outcome, Outcome::Ok | Outcome::Unknown);
        for resource in resources {
            if seen.insert((resource.name.clone(), std::mem::discriminant(&effect))) {
                accesses.push(Access {
                    call,
                    index,
                    rule: Arc::clone(rule),
                    resource,
                    effect: effect.clone(),
                    outcome,
                    value: value.clone(),
                    version: token(&rule.version),
                    idempotency_key: idempotency_key.clone(),
                });
            }
        }
    }
    // With whole arguments, a list's other resource is merely optional.
    reading.untied &= accesses.len() == first || call.args.cut;
    reading
}

fn effect(rule: &ToolRule, template: &Template, view: &View) -> Option<Effect> {
    let partial = || rule.partial.iter().any(|path| view.is_set(path)) || says_there_is_more(view.result());
    Some(match rule.op() {
        Op::None => return None,
        Op::Read => Effect::Read { partial: partial() },
        Op::List => Effect::List { partial: partial() },
        Op::Create => Effect::Create { appends: template.is_collection() },
        Op::Send => Effect::Send,
        Op::Delete => Effect::Delete,
        Op::Update => match (&rule.delta, patch(rule, view)) {
            (Some(delta), _) => Effect::Delta(view.datum(delta).and_then(|delta| delta.number())),
            (None, Some(patch)) => Effect::Patch(Box::new(patch)),
            (None, None) => Effect::Replace { overwrote: rule.upsert && says_it_overwrote(view.result()) },
        },
    })
}

fn patch(rule: &ToolRule, view: &View) -> Option<Patch> {
    let mut patch = match rule.patch {
        Some(false) => return None,
        Some(true) => Patch::implied_by(&view.call.args.value).unwrap_or_default(),
        None => Patch::implied_by(&view.call.args.value)?,
    };
    if let Some(path) = &rule.value {
        let values = view.all(path);
        let values = values
            .iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value.as_ref()), Vec::as_slice));
        // A structure could be laid out in any way when it is read back, so its text counts as unknown.
        patch.new = values
            .filter(|value| value.is_string() || value.is_number())
            .map(|value| Datum::from(value).to_string())
            .collect();
    }
    Some(patch)
}

fn named_key(args: &Value) -> Option<Datum> {
    let is_given = |value: &Value| {
        value.is_number() || value.as_str().is_some_and(|key| !key.is_empty() && !crate::trace::is_placeholder(key))
    };
    args.as_object()?
        .iter()
        .find(|(name, value)| is_given(value) && is_idempotency_key(name))
        .map(|(_, key)| Datum::from(key))
}

fn says_there_is_more(result: &Value) -> bool {
    ["truncated", "is_truncated", "isTruncated", "has_more", "hasMore"].iter().any(|key| result[key] == true)
        || ["next_cursor", "nextCursor", "next_page_token", "nextPageToken"]
            .iter()
            .any(|key| result[key].as_str().is_some_and(|c| !c.is_empty()))
}

fn says_it_overwrote(result: &Value) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(?:^|\s)(?:overwr(?:ote|itten)|updated?|replaced)(?:$|[\s:.,])").expect("the pattern is valid")
    });
    let says_so =
        |text: &Value| text.as_str().is_some_and(|text| WORDS.is_match(text) && !text.to_lowercase().contains("creat"));
    says_so(result)
        || result["created"] == false
        || ["overwritten", "overwrote", "replaced", "existed"].iter().any(|key| result[key] == true)
        || ["type", "status", "action", "result", "message"].iter().any(|key| says_so(&result[key]))
}

fn outside_change<'h>(call: &'h ToolCall, index: usize, change: &Change, accesses: &mut Vec<Access<'h>>) -> Reading {
    static RULE: LazyLock<Arc<ToolRule>> =
        LazyLock::new(|| Arc::new(ToolRule { op: Some(Op::Update), blind: Some(true), ..ToolRule::default() }));
    let name = change.resource.clone();
    accesses.push(Access {
        call,
        index,
        rule: Arc::clone(&RULE),
        resource: Resource { pattern: name.as_str().into(), name, is_wildcard: false, keys: Vec::new() },
        effect: Effect::Replace { overwrote: false },
        outcome: Outcome::Ok,
        value: change.value.as_ref().map(Datum::from),
        version: None,
        idempotency_key: None,
    });
    Reading { op: Op::Update, knowledge: Knowledge::Declared, untied: false }
}
