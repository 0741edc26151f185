//! Whether one call repeats another, and how sure it is that both took effect.

use std::collections::BTreeSet;

use serde_json::Value;

use super::effects::{Shown, shown};
use super::request::asked;
use super::{Call, is_about};
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep};
use crate::analysis::detect::rules::argument_kinds::{is_free_text, is_who};
use crate::analysis::detect::rules::found_none;
use crate::analysis::detect::timeline::{NEIGHBOURS, TimelineEvent};
use crate::analysis::detect::{Context, Kind, RaceType};
use crate::analysis::meaning::{Access, CanonicalValue, Certainty, Effect, is_generated, result_ids, words};

#[derive(Clone, Copy)]
pub(super) struct Repeat<'a> {
    pub(super) first: Call<'a>,
    pub(super) second: Call<'a>,
    /// What a later read shows of their effects.
    pub(super) shown: Option<Shown<'a>>,
}

impl<'a> Repeat<'a> {
    /// `undoings` are the calls so far that reverse this tool's.
    pub(super) fn new(first: Call<'a>, second: Call<'a>, undoings: &[&TimelineEvent]) -> Option<Self> {
        let pair = Self { first, second, shown: None };
        if !pair.is_soon() || pair.is_ordinary() || !pair.asks_the_same() || pair.was_undone(undoings) {
            return None;
        }
        let repeat = Self { shown: shown(first, second), ..pair };
        let (first, second) = (first.event, second.event);
        let shares_a_key = first.idempotency_key.is_some() && first.idempotency_key == second.idempotency_key;
        // A read outranks a key that should have been honoured, and an error that should have meant no effect.
        let counts = match repeat.shown {
            _ if repeat.has_two_ids() => true,
            Some(Shown { is_twice, .. }) => is_twice || first.is_ok() && !shares_a_key && !second.took_effect(),
            None => first.took_effect() && !shares_a_key,
        };
        counts.then_some(repeat)
    }

    fn context(&self) -> Context<'a> {
        self.first.timeline.context
    }

    fn is_soon(&self) -> bool {
        let gap = self.second.event.call.during.start.saturating_sub(self.first.event.call.during.end);
        u128::try_from(gap).ok().is_none_or(|gap| gap <= self.context().manifest.duplicate_window.as_nanos())
    }

    /// Adding the same amount or line twice is ordinary, unless it is a retry.
    fn is_ordinary(&self) -> bool {
        let (first, second) = (self.first.event, self.second.event);
        // A job that is run again after a timeout has a new session.
        let is_its_own = first.call.session == second.call.session || first.took_effect();
        let is_retry = !first.is_ok() && is_its_own && !self.is_one_turn();
        !is_retry && (!first.took_effect() || !first.is_addition() && first.rule.once_per.is_empty())
    }

    fn asks_the_same(&self) -> bool {
        let (Some(a), Some(b)) = (self.first.request, self.second.request) else { return false };
        let (first, second) = (self.first.event, self.second.event);
        let is_once_only =
            !first.rule.once_per.is_empty() && (first.rule.certainty == Certainty::Declared || !self.saw_ok());
        if a.facts != b.facts {
            // Two who checked and then took one thing for different ends are a write skew.
            return is_once_only
                && (first.basis.is_none() || second.basis.is_none_or(|it| it.access.index > first.index));
        }
        let is_retry = !first.is_ok() && first.call.actor == second.call.actor && !self.is_one_turn();
        let is_blind_to_it =
            first.call.actor != second.call.actor && !first.resource.keys.is_empty() && !self.has_looked_since();
        a.free_text == b.free_text
            || is_once_only
            || a.has_amount && (is_retry || is_blind_to_it)
            || (is_retry || is_blind_to_it && self.both_found_none()) && is_reworded(first, second)
            || self.are_two_runs_of_one_event()
    }

    pub(super) fn is_one_turn(&self) -> bool {
        self.first.event.call.turn() == self.second.event.call.turn()
    }

    /// The first call had succeeded before the second was decided on.
    fn saw_ok(&self) -> bool {
        let (first, second) = (self.first.event, self.second.event);
        let decided =
            if first.rule.once_per.is_empty() { None } else { second.basis.map(|basis| basis.access.call.decided) };
        first.is_ok() && first.call.answered() < decided.unwrap_or(second.call.decided)
    }

    fn has_looked_since(&self) -> bool {
        let (first, second) = (self.first.event, self.second.event);
        let is_of_it = |look: &Access| first.resource.keys.iter().any(|key| look.resource.has_key(key));
        self.context()
            .looks_before(second)
            .any(|look| self.context().is_before(first.call, look.call) && is_of_it(look))
    }

    /// Each had just made the same search, and it came back empty.
    fn both_found_none(&self) -> bool {
        let checks = [self.first, self.second].map(|call| self.context().looks_before(call.event).next());
        let [Some(a), Some(b)] = checks else { return false };
        !self.first.event.rule.commutative && is_same_read(a, b) && found_none(a) && found_none(b)
    }

    /// After no clear answer its actor looked at the record again, and found it as it had been.
    pub(super) fn saw_no_effect(&self) -> bool {
        let (context, first, second) = (self.context(), self.first.event, self.second.event);
        let is_unchanged = |look: &Access| {
            context.is_before(first.call, look.call)
                && first.resource.keys.iter().any(|key| look.resource.has_key(key))
                && context.looks_before(first).any(|was| is_same_read(was, look) && was.call.result == look.call.result)
        };
        !first.is_ok() && context.looks_before(second).any(is_unchanged)
    }

    /// Two traces of one conversation ran side by side and began alike, as when an event is delivered twice.
    fn are_two_runs_of_one_event(&self) -> bool {
        let (history, first, second) = (self.context().history, self.first.event, self.second.event);
        let opening = |event: &TimelineEvent| {
            let own = history.earlier_calls(event.index).take(4 * NEIGHBOURS).map(|call| &history.calls[call]);
            own.take_while(|call| call.trace_id == event.call.trace_id).last()
        };
        first.call.session == second.call.session
            && first.call.trace_id != second.call.trace_id
            && opening(first)
                .zip(opening(second))
                .is_some_and(|(a, b)| a.tool == b.tool && a.args == b.args && b.during.start < first.call.during.start)
    }

    fn was_undone(&self, undoings: &[&TimelineEvent]) -> bool {
        let (first, second) = (self.first.event, self.second.event);
        let mut between = self.first.timeline.mutations_between(first, second).take(2 * NEIGHBOURS);
        undoings
            .iter()
            .rev()
            .take(8 * NEIGHBOURS)
            .take_while(|undo| undo.index > first.index)
            .any(|undo| is_about(undo, first))
            || between.any(|other| other.effect == Effect::Delete)
    }

    /// The ids that the server gave the two effects, where both results have one of the same name.
    pub(super) fn ids(&self) -> Option<(CanonicalValue, CanonicalValue)> {
        let (first, second) = (self.first.event, self.second.event);
        let (of_first, of_second) = (first.is_ok() && second.is_ok()).then(|| (first.shown(), second.shown()))?;
        let of_second = result_ids(&of_second, &second.arguments());
        let pair = |(name, id): (&str, CanonicalValue)| {
            of_second.iter().find(|(other, _)| *other == name).map(|(_, other)| (id, other.clone()))
        };
        result_ids(&of_first, &first.arguments()).into_iter().filter_map(pair).max_by_key(|(a, b)| a != b)
    }

    fn has_two_ids(&self) -> bool {
        self.first.event.is_addition() && self.ids().is_some_and(|(a, b)| a != b)
    }

    /// Whether anything ties two sessions' calls to one thing: a record, a recipient, or the same check.
    fn has_a_subject(&self) -> bool {
        let (context, first, second) = (self.context(), self.first.event, self.second.event);
        let arguments = first.arguments();
        let names_it = |(name, value): (&str, &Value)| {
            is_who(name, value)
                || value.as_str().is_some_and(is_generated)
                || first.resource.has_key(&CanonicalValue::from(value).to_string())
        };
        let is_same_check = |check: &Access| {
            context.looks_before(second).any(|own| is_same_read(own, check) && !own.resource.keys.is_empty())
        };
        first.is_statement() && !first.resource.keys.is_empty()
            || asked(first, &arguments).into_iter().any(names_it)
            || context.looks_before(first).any(is_same_check)
    }

    fn grade(&self) -> Grade {
        let (context, first, second) = (self.context(), self.first.event, self.second.event);
        let is_one_session = first.call.session == second.call.session;
        let is_twice = self.has_two_ids() || self.shown.is_some_and(|shown| shown.is_twice);
        let is_once = !is_twice && (self.ids().is_some() || self.saw_no_effect());
        if !second.took_effect() || is_once || !is_one_session && !self.has_a_subject() {
            return Grade::Low;
        }
        let is_deliberate = self.saw_ok()
            && (first.call.actor == second.call.actor || context.is_delegation(first.call.actor, second.call.actor));
        // An undoing in a call that was not fetched would make it harmless.
        let is_whole = !self.saw_ok() || [first, second].iter().all(|event| (context.is_whole)(&event.call.session));
        let surely_met = is_one_session || first.is_placed() && second.is_placed();
        // Two users may well order the same thing. They do not find the same words for it.
        let texts = self.first.request.zip(self.second.request).map(|(a, b)| (a.free_text, b.free_text));
        let is_one_wish = !first.rule.once_per.is_empty()
            || texts.is_some_and(|(a, b)| {
                a == b && (a.is_some() || is_one_session || first.rule.certainty == Certainty::Declared)
            });
        let is_retry = !first.is_ok() && is_one_session;
        let is_twice =
            is_twice || !first.rule.once_per.is_empty() && first.is_acknowledged() && second.is_acknowledged();
        Grade::proven_if(is_twice && (is_one_wish || is_retry) && !is_deliberate && is_whole && surely_met)
    }

    pub(super) fn into_hit(self) -> Hit<'a> {
        let grade = self.grade();
        let timeline =
            if self.first.timeline.resource.is_wildcard { self.second.timeline } else { self.first.timeline };
        let steps = [
            WitnessStep::culprit(self.first.event.access),
            WitnessStep::culprit(self.second.event.access).remark("repeat"),
        ];
        let read = self
            .shown
            .filter(|shown| shown.is_twice)
            .map(|shown| WitnessStep::evidence(shown.read).remark("shows both"));
        let kind = (Kind::DuplicateEffect, RaceType::MissingSynchronization);
        Hit::new(kind, grade, timeline, steps.into_iter().chain(read), move |formatter| self.wording(formatter, grade))
    }
}

fn is_same_read(a: &Access, b: &Access) -> bool {
    a.call.tool == b.call.tool && a.call.args == b.call.args
}

/// Whether the free texts of two calls have a third of their words in common.
fn is_reworded(a: &Access, b: &Access) -> bool {
    let vocabulary = |access: &Access| -> BTreeSet<String> {
        let arguments = access.arguments();
        let texts = asked(access, &arguments).into_iter().filter(|(name, value)| is_free_text(name, value));
        texts.filter_map(|(_, value)| value.as_str()).flat_map(words).collect()
    };
    let (a, b) = (vocabulary(a), vocabulary(b));
    3 * a.intersection(&b).count() >= a.len().max(b.len())
}
