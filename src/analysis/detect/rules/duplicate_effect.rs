//! Something that should happen once was done twice.
//!
//! This rule looks across timelines: each of two equal creates may have made a resource of its own.

use foldhash::HashMap;
use rayon::prelude::*;
use rust_decimal::Decimal;
use serde_json::Value;

use crate::analysis::detect::formatter::{Formatter, duration};
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting};
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use crate::analysis::detect::{Context, Kind, MIN_BATCH, RaceType};
use crate::analysis::meaning::{
    CanonicalValue, Effect, Failure, Outcome, descendants, is_key_or_token, leaves, result_ids,
};
use crate::analysis::trace::is_placeholder;

pub(super) const RULE: Rule = Rule {
    label: "duplicate effect",
    find: Some(|timelines, _| find(timelines)),
    gate_prevents: GatePrevents::Never,
    setting: Some(Setting {
        of_tool: false,
        condition: "only a repeat this soon is a mistake",
        line: "duplicate_window = \"10s\"",
    }),
    general: GeneralWording {
        heading: "Done twice",
        story: "something meant to happen once was done again",
        observed: "The same request was made twice",
        expected: "It should have taken effect once.",
        harm: "The risk is that it took effect twice.",
        fix: "Have {tool} take an idempotency key, and send the same key with a repeat.",
    },
};

#[derive(Clone, Copy)]
struct Call<'a> {
    event: &'a TimelineEvent<'a>,
    timeline: &'a Timeline<'a>,
}

fn find<'a>(timelines: &'a [Timeline<'a>]) -> Vec<Hit<'a>> {
    let own_mutations = |timeline: &'a Timeline<'a>| {
        timeline
            .events
            .iter()
            .filter(|event| event.is_own && event.is_mutation())
            .map(move |event| Call { event, timeline })
    };
    let matters = |Call { event, .. }: &Call| is_repeatable(event) || event.rule.undoes.is_some();
    let mut calls: Vec<Call> = timelines.iter().flat_map(own_mutations).filter(matters).collect();
    calls.sort_by_key(|call| call.event.index);
    calls.dedup_by_key(|call| call.event.index);

    let mut latest = HashMap::default();
    let mut undoings = HashMap::<&str, Vec<&TimelineEvent>>::default();
    let mut hits = Vec::new();
    let requests: Vec<_> = calls.par_iter().with_min_len(MIN_BATCH).map(|call| request(call.event)).collect();
    for (call, request) in calls.into_iter().zip(requests) {
        let (event, context) = (call.event, call.timeline.context);
        if let Some(undone) = event.rule.undoes.as_deref().filter(|_| event.took_effect()) {
            undoings.entry(undone).or_default().push(event);
        }
        let Some(request) = request.filter(|_| is_repeatable(event)) else { continue };
        // What is named for its session is that session's own, whatever the arguments.
        let owner = event.resource.keys.iter().find(|key| key.as_str() == event.call.session.as_str());
        let key = (call.timeline.partition, &event.call.tool, owner, request);
        let earlier = match event.outcome {
            Outcome::Ok | Outcome::Unknown => latest.insert(key, call),
            Outcome::Failed(Failure::AlreadyExists) => latest.get(&key).copied(),
            Outcome::Refused | Outcome::Failed(_) => None,
        };
        let undoings = undoings.get(&*event.call.tool).map_or(&[][..], Vec::as_slice);
        let repeat =
            earlier.map(|first| Repeat { first, second: call }).filter(|repeat| repeat.counts(undoings, context));
        hits.extend(repeat.map(|repeat| repeat.into_hit(context)));
    }
    hits
}

/// Whether `undo` names what `write` changed or made, or there is nothing that it could name.
pub(in crate::analysis::detect) fn is_about(undo: &TimelineEvent, write: &TimelineEvent) -> bool {
    let result = write.result();
    let ids = result_ids(&result, write.call.args.value()).into_iter().map(|(_, id)| id.to_string());
    let names: Vec<String> = ids.chain(write.resource.keys.iter().map(ToString::to_string)).collect();
    let mut mentioned = leaves(undo.call.args.value()).map(|leaf| CanonicalValue::from(leaf).to_string());
    undo.resource.name == write.resource.name || mentioned.any(|name| names.contains(&name)) || names.is_empty()
}

fn is_repeatable(event: &TimelineEvent) -> bool {
    matches!(event.effect, Effect::Send | Effect::Create { .. } | Effect::Delta(_))
}

/// What a call asks for: its arguments without keys and tokens. `None` if they were not all recorded.
fn request(event: &TimelineEvent) -> Option<CanonicalValue> {
    let args = &event.call.args;
    let value = args.peek();
    if args.cut || args.is_absent() || leaves(&value).filter_map(Value::as_str).any(is_placeholder) {
        return None;
    }
    let Some(fields) = value.as_object() else { return Some(CanonicalValue::from(&*value)) };
    let key_name = event.rule.idempotency_key.as_ref().map(|path| &**path.last_name());
    let asks = |name: &String, value: &Value| {
        let names_resource = || event.resource.has_key(&CanonicalValue::from(value).to_string());
        !value.is_null() && Some(name.as_str()) != key_name && (!is_key_or_token(name) || names_resource())
    };
    let fields = fields.iter().filter(|(name, value)| asks(name, value));
    Some(CanonicalValue::from(
        &fields.map(|(name, value)| (name.clone(), CanonicalValue::from(value).to_string())).collect::<Value>(),
    ))
}

#[derive(Clone, Copy)]
struct Repeat<'a> {
    first: Call<'a>,
    second: Call<'a>,
}

impl<'a> Repeat<'a> {
    fn counts(&self, undoings: &[&TimelineEvent], context: Context) -> bool {
        let (first, second) = (self.first.event, self.second.event);
        let gap = second.call.during.start.saturating_sub(first.call.during.end);
        let is_soon = u128::try_from(gap).ok().is_none_or(|gap| gap <= context.manifest.duplicate_window.as_nanos());
        let shares_a_key = first.idempotency_key.is_some() && first.idempotency_key == second.idempotency_key;
        // Adding the same amount twice is ordinary, unless it is a retry.
        let is_ordinary = matches!(first.effect, Effect::Delta(_))
            && (first.is_ok() || first.call.session != second.call.session || self.is_one_turn());
        is_soon && !shares_a_key && !is_ordinary && !self.was_undone(undoings)
    }

    fn is_one_turn(&self) -> bool {
        self.first.event.call.turn() == self.second.event.call.turn()
    }

    fn was_undone(&self, undoings: &[&TimelineEvent]) -> bool {
        let (first, second) = (self.first.event, self.second.event);
        let is_about_first = |undo: &&TimelineEvent| is_about(undo, first);
        undoings.iter().rev().take(8 * NEIGHBOURS).take_while(|undo| undo.index > first.index).any(is_about_first)
            || self.first.timeline.mutations_between(first, second).any(|other| other.effect == Effect::Delete)
    }

    /// The ids that the server gave the two effects, where both results have one of the same name.
    fn ids(&self) -> Option<(CanonicalValue, CanonicalValue)> {
        let (first, second) = (self.first.event, self.second.event);
        let (of_first, of_second) = (first.result(), second.result());
        let of_second = result_ids(&of_second, second.call.args.value());
        let pair = |(name, id): (&str, CanonicalValue)| {
            of_second.iter().find(|(other, _)| *other == name).map(|(_, other)| (id, other.clone()))
        };
        let pairs = result_ids(&of_first, first.call.args.value()).into_iter().filter_map(pair);
        pairs.filter(|_| first.is_ok() && second.is_ok()).max_by_key(|(a, b)| a != b)
    }

    /// The later read or list, if it shows both effects.
    fn both_shown(&self) -> Option<&'a TimelineEvent<'a>> {
        let Call { event: second, timeline } = self.second;
        let calls =
            if std::ptr::eq(self.first.timeline, timeline) { vec![self.first.event, second] } else { vec![second] };
        let observation = timeline.later_observation(&calls)?;
        let is_shown = if let Effect::Delta(delta) = second.effect {
            let before = timeline.value_before(self.first.event)?.1.number()?;
            observation.is_read() && delta? != Decimal::ZERO && observation.number()? == before + delta? + delta?
        } else {
            let earlier = second
                .basis
                .map(|basis| basis.access)
                .filter(|basis| basis.is_observation() && basis.index < self.first.event.index);
            matching_items(&observation.result(), second)
                >= earlier.map_or(0, |earlier| matching_items(&earlier.result(), second)) + 2
        };
        is_shown.then_some(observation)
    }

    fn into_hit(self, context: Context) -> Hit<'a> {
        let (first, second) = (self.first.event, self.second.event);
        let (ids, observation) = (self.ids(), self.both_shown());
        let has_two_ids = ids.as_ref().is_some_and(|(a, b)| a != b);
        let saw_ok = first.is_ok() && first.call.answered() < second.call.decided;
        let is_deliberate = saw_ok
            && (first.call.actor == second.call.actor || context.is_delegation(first.call.actor, second.call.actor));
        // An undoing in a call that was not fetched would make it harmless.
        let is_whole = !saw_ok || [first, second].iter().all(|event| (context.is_whole)(&event.call.session));
        let surely_met = first.call.session == second.call.session || first.is_placed() && second.is_placed();
        let grade = match () {
            () if !second.took_effect() || ids.is_some() && !has_two_ids => Grade::Low,
            () => Grade::proven_if((has_two_ids || observation.is_some()) && !is_deliberate && is_whole && surely_met),
        };
        let timeline =
            if self.first.timeline.resource.is_wildcard { self.second.timeline } else { self.first.timeline };
        let steps = [WitnessStep::culprit(first.access), WitnessStep::culprit(second.access).remark("repeat")];
        let steps = steps
            .into_iter()
            .chain(observation.map(|observation| WitnessStep::evidence(observation.access).remark("shows both")));
        let kind = (Kind::DuplicateEffect, RaceType::MissingSynchronization);
        Hit::new(kind, grade, timeline, steps, move |formatter| self.wording(formatter, grade, observation.is_some()))
    }

    fn wording(&self, formatter: &Formatter, grade: Grade, both_shown: bool) -> Wording {
        let (first, second) = (self.first.event, self.second.event);
        let (subject, tool, at) = (formatter.subject(first), formatter.tool(first), formatter.at(first));
        let again = if first.call.actor == second.call.actor { "it" } else { formatter.who(second) };
        let later = first.call.start.map_or_else(String::new, |_| {
            format!(" {} later", duration(second.call.during.start - first.call.during.start))
        });
        let story = match () {
            () if self.is_one_turn() => {
                format!("{subject} called {tool} twice in one turn{at}, with the same arguments.")
            }
            () if first.is_ok() => format!("{subject} called {tool}{at}, and {again} made the same call{later}."),
            () => format!(
                "{subject} called {tool}{at} and got no clear answer{}, so {again} made the same call{later}.",
                formatter.error(first)
            ),
        };
        let evidence = match self.ids() {
            _ if !second.took_effect() => " The tool rejected the repeat.".to_owned(),
            Some((a, b)) if a != b => {
                format!(" Both went through, as {} and {}.", formatter.value(&a), formatter.value(&b))
            }
            Some((id, _)) => format!(" Both returned {}.", formatter.value(&id)),
            None if both_shown => " The next read shows both.".to_owned(),
            None => String::new(),
        };
        let impact = match grade {
            Grade::Low => "It took effect only once.",
            Grade::Proven => "It took effect twice.",
            _ if first.is_ok() => "Unless the repeat was meant, it took effect once too often.",
            _ => "If the first call went through, it took effect twice.",
        };
        let fix = if first.idempotency_key.is_some() && second.idempotency_key.is_some() {
            format!("Give a retry of {tool} the idempotency key of its first try, not a new one.")
        } else {
            format!("Give {tool} an idempotency key that is the same for the same request.")
        };
        Wording {
            observed: story + &evidence,
            expected: format!("{tool} should have taken effect once."),
            impact: impact.to_owned(),
            fix,
        }
    }
}

/// The most items in any one list of `result` that could be what `call` made.
fn matching_items(result: &Value, call: &TimelineEvent) -> usize {
    let is_scalar = |value: &Value| value.is_string() || value.is_number();
    let arguments = call
        .call
        .args
        .value()
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| is_scalar(value) && !is_key_or_token(name));
    let arguments: Vec<(&String, CanonicalValue)> =
        arguments.map(|(name, value)| (name, CanonicalValue::from(value))).collect();
    // What names the resource is in all of its items, so only the rest can tell them apart.
    let (naming, telling): (Vec<&CanonicalValue>, Vec<&CanonicalValue>) =
        arguments.iter().map(|(_, value)| value).partition(|value| call.resource.has_key(&value.to_string()));
    let telling = call.value.as_ref().map_or(if telling.is_empty() { naming } else { telling }, |value| vec![value]);
    let matches = |item: &&Value| {
        arguments.iter().all(|(name, value)| item.get(name).is_none_or(|own| CanonicalValue::from(own) == *value))
            && leaves(item).any(|leaf| telling.contains(&&CanonicalValue::from(leaf)))
    };
    descendants(result).filter_map(Value::as_array).map(|items| items.iter().filter(matches).count()).max().unwrap_or(0)
}
