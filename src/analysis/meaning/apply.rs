//! Applies a tool's rule to one call.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::cells::cells;
use super::identity::is_idempotency_key;
use super::manifest::template::Filled;
use super::notices::{says_it_is_absent, says_it_overwrote, says_there_is_more};
use super::outcome::outcome;
use super::path::Path;
use super::record::members_by_key;
use super::view::{CallView, members};
use super::{Access, CallMeaning, CanonicalValue, Effect, Failure, Fields, Op, Outcome, Patch, System, ToolRule};
use crate::analysis::trace::Name;

pub(super) fn apply<'h>(
    rule: &Arc<ToolRule>,
    view: &CallView<'h>,
    index: usize,
    accesses: &mut Vec<Access<'h>>,
) -> CallMeaning {
    let mut meaning = CallMeaning::new(rule.op(), Some(rule.certainty));
    let call = view.call;
    if rule.op().mutates() && is_dry_run(&view.args) {
        return CallMeaning { op: Op::None, ..meaning };
    }
    let effects = rule.resource.iter().enumerate();
    let effects = effects.filter_map(|(place, template)| Some((template, effect(rule, place, view)?)));
    let uses = rule.uses.iter().map(|template| (template, Effect::Use { pops: false }));
    let selects = rule.selects.iter().map(|template| (template, Effect::Select));
    let mut effects = effects.chain(uses).chain(selects).peekable();
    if effects.peek().is_none() {
        return meaning;
    }

    let outcome = outcome(view, rule);
    let token = |path: &Option<Path>| {
        view.canonical(path.as_ref()?)
            .filter(|token| *token != CanonicalValue::Null && *token != CanonicalValue::Text("".into()))
    };
    let (fields, value) = fields(rule, view);
    let value = match outcome {
        _ if rule.op().mutates() => value,
        Outcome::Ok => value.or_else(|| says_it_is_absent(view.result()).then_some(CanonicalValue::Null)),
        Outcome::Failed(Failure::NotFound) => Some(CanonicalValue::Null),
        _ => None,
    };
    let idempotency_key =
        token(&rule.idempotency_key).or_else(|| rule.op().mutates().then(|| named_key(&view.args))?).map(Box::new);
    let system = if rule.local { System::Host } else { System::Shared };
    let (first, scope) = (accesses.len(), scope(rule, view));
    for (template, effect) in effects {
        let Filled { mut resources, is_cut } = template.fill(view, system);
        meaning.over_limit |= is_cut;
        if resources.is_empty() && matches!(effect, Effect::Create { .. } | Effect::Send) {
            resources.extend(template.collection(system));
        }
        // A call that failed touched nothing, whatever it lacked.
        meaning.untied |= resources.is_empty() && matches!(outcome, Outcome::Ok | Outcome::Unknown);
        // A batch has a value for each of its resources, and together they are the value of none.
        let is_in_batch = resources.len() > 1;
        let value = value.as_ref().filter(|_| !is_in_batch || rule.value.iter().all(|path| view.all(path).len() < 2));
        let is_of_records = is_in_batch && rule.value.is_empty() && matches!(effect, Effect::Read { .. });
        let members = is_of_records.then(|| members_by_key(view.result()));
        let version = token(&rule.version).map(Box::new);
        accesses.extend(resources.into_iter().map(|mut resource| {
            resource.scope.clone_from(&scope);
            Access {
                value: value
                    .cloned()
                    .or_else(|| Some((*members.as_ref()?.get(resource.keys.last()?.as_str())?).into())),
                fields: fields.clone(),
                is_in_batch,
                version: version.clone(),
                idempotency_key: idempotency_key.clone(),
                ..Access::new((call, index), Arc::clone(rule), resource, effect.clone(), outcome)
            }
        }));
    }
    // With whole arguments, a list's other resource is merely optional.
    meaning.untied &= accesses.len() == first || call.args.cut;
    meaning
}

/// Whose resource it is, and in which store. A call that does not say whose is its session's own.
pub(super) fn scope(rule: &ToolRule, view: &CallView) -> Option<Name> {
    let owner = rule
        .owner
        .as_ref()
        .map(|path| view.canonical(path).map_or_else(|| view.call.session.clone(), |it| it.to_string().into()));
    match (rule.system.as_deref(), owner) {
        (Some(system), Some(owner)) => Some(format!("{system}/{owner}").into()),
        (system, owner) => owner.or(system.map(Name::from)),
    }
}

/// The fields that a call reads or sets, and their value.
fn fields(rule: &ToolRule, view: &CallView) -> (Fields, Option<CanonicalValue>) {
    let is_given = |path: &&Path| rule.value.len() == 1 || view.all(path).iter().any(|value| !value.is_null());
    let mut given = rule.value.iter().filter(is_given);
    let (first, second) = (given.next(), given.next());
    let range = rule.cells.iter().find_map(|path| view.all(path).pop());
    if let Some(cells) = range.and_then(|range| cells(range.as_str()?, &*view.all(first?).pop()?)) {
        return Fields::of_record(cells);
    }
    if let Some(name) = rule.field.as_ref().and_then(|field| field.text_for(view)) {
        return (Fields::One(name), first.and_then(|path| view.canonical(path)));
    }
    let Some(first) = first.filter(|_| rule.cells.is_empty()) else { return (Fields::default(), None) };
    let name = first.last_name().clone();
    if second.is_none() {
        // A read shows more than the one value that its rule names, and a file or a key has nothing but its value.
        let is_whole = !rule.op().mutates() || rule.upsert && (rule.local || rule.atomic);
        return (if is_whole { Fields::Whole(Some(name)) } else { Fields::One(name) }, view.canonical(first));
    }
    let given = || rule.value.iter().filter(is_given);
    let entry = |path: &Path| Some((path.last_name().to_string(), view.canonical(path)?.to_json()));
    let record = given().map(entry).collect::<Option<Map<_, _>>>();
    record.map_or_else(|| (Fields::named(given().map(|path| path.last_name().clone())), None), Fields::of_record)
}

/// What a call does to the rule's resource at `place`.
fn effect(rule: &ToolRule, place: usize, view: &CallView) -> Option<Effect> {
    let partial = || rule.partial.iter().any(|path| view.is_set(path)) || says_there_is_more(view.result());
    Some(match rule.op() {
        Op::None => return None,
        Op::Read => Effect::Read { partial: partial() },
        Op::List => Effect::List { partial: partial() },
        Op::Create => Effect::Create { appends: rule.patch == Some(true) || rule.resource.get(place)?.is_collection() },
        Op::Send => Effect::Send,
        Op::Delete => Effect::Delete,
        Op::Update => match (rule.delta.get(place).or(rule.delta.first()), patch(rule, view)) {
            (Some(delta), _) => Effect::Delta(delta.of(view)),
            (None, Some(patch)) => Effect::Patch(Box::new(patch)),
            (None, None) => Effect::Replace { overwrote: rule.upsert && says_it_overwrote(view.result()) },
        },
    })
}

fn patch(rule: &ToolRule, view: &CallView) -> Option<Patch> {
    let mut patch = match rule.patch {
        Some(false) => return None,
        Some(true) => Patch::implied_by(&view.args).unwrap_or_default(),
        None => Patch::implied_by(&view.args)?,
    };
    if !rule.value.is_empty() {
        let values: Vec<_> = rule.value.iter().flat_map(|path| view.all(path)).collect();
        let values = values
            .iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value.as_ref()), Vec::as_slice));
        // A structure could be laid out in any way when it is read back, so its text counts as unknown.
        patch.new = values
            .filter(|value| value.is_string() || value.is_number())
            .map(|value| CanonicalValue::from(value).to_string())
            .collect();
    }
    Some(patch)
}

pub(super) fn named_key(args: &Value) -> Option<CanonicalValue> {
    let is_given = |value: &Value| {
        value.is_number()
            || value.as_str().is_some_and(|key| !key.is_empty() && !crate::analysis::trace::is_placeholder(key))
    };
    args.as_object()?
        .iter()
        .find(|(name, value)| is_given(value) && is_idempotency_key(name))
        .map(|(_, key)| CanonicalValue::from(key))
}

pub(super) fn is_dry_run(args: &Value) -> bool {
    members(args, &["dry_run", "dryRun", "DryRun"]).any(|flag| flag == true)
}
