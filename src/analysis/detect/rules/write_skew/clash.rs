//! Whether two acts that followed one check get in each other's way.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde_json::Value;

use super::Act;
use crate::analysis::detect::rules::argument_kinds::{is_free_text, is_prose, is_time, is_who, time_format};
use crate::analysis::detect::rules::found_none;
use crate::analysis::meaning::compare::{are_equal, holds, number_in};
use crate::analysis::meaning::{
    Access, Effect, first_list, is_amount, is_for_one, is_key_or_token, leaves, result_ids,
};
use crate::analysis::trace::Name;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clash {
    /// That is declared, or sessions were seen to hold back.
    OnceOnly,
    SameTime,
    /// Each found a place free, and took it.
    SameVacancy,
    Overspent,
    /// Two rows met a condition, and each took one of them out of it.
    Emptied,
}

/// An argument's name, and its value in each act.
type Pair<'v> = (&'v str, &'v Value, &'v Value);

impl Clash {
    pub(super) fn of(first: Act, second: Act) -> Option<Self> {
        let (a, b) = (first.event, second.event);
        let (of_a, of_b) = (a.arguments(), b.arguments());
        let (told_a, told_b) = (a.shown(), b.shown());
        let ids = result_ids(&told_a, &of_a);
        if a.resource.name == b.resource.name && a.is_replace() || !ids.is_empty() && ids == result_ids(&told_b, &of_b)
        {
            return None;
        }
        if !a.rule.once_per.is_empty() && !a.is_replace() {
            return (a.once_per()? == b.once_per()?).then_some(Self::OnceOnly);
        }
        if a.is_statement() && a.is_replace() {
            return (takes_one_of_two(first) && takes_one_of_two(second)).then_some(Self::Emptied);
        }
        let is_related = !a.is_replace() && is_about(first, &of_a) && is_about(second, &of_b);
        if is_related && is_overspent(first, second) {
            return Some(Self::Overspent);
        }
        let is_independent =
            a.rule.commutative && !a.rule.is_guess() || matches!(a.effect, Effect::Delta(_) | Effect::Delete);
        let arguments = of_a.as_object().filter(|_| !is_independent)?.iter().filter(|(name, _)| !is_key_or_token(name));
        let pairs = arguments.map(|(name, value)| (name.as_str(), value, &of_b[name.as_str()]));
        let (times, rest): (Vec<Pair>, Vec<Pair>) = pairs.partition(|(_, a, b)| is_time(a) && is_time(b));
        let (equal, differing): (Vec<Pair>, Vec<Pair>) = rest.into_iter().partition(|(_, a, b)| are_equal(a, b));
        if !meet_in_time(&times) {
            return None;
        }
        let is_offered =
            |(name, value, _): &Pair| is_for_one(name) && [first, second].iter().all(|act| offers(act.check, value));
        if equal.iter().any(is_offered)
            && !differing.iter().any(|(name, a, b)| is_for_one(name) || is_prose(a) && is_prose(b))
        {
            return Some(Self::SameVacancy);
        }
        if !is_related || !differ_only_in_whose(&differing) {
            return None;
        }
        let has_clock = times.iter().any(|(_, time, _)| time.as_str().is_some_and(|time| time.contains(':')));
        if has_clock || times.len() > 1 {
            return Some(Self::SameTime);
        }
        // Two comments on a ticket that had none take nothing from each other.
        let is_claim = differing.iter().any(|(name, value, _)| is_who(name, value))
            && !differing.iter().any(|(_, a, b)| is_prose(a) || is_prose(b));
        (is_claim && found_none(first.check) && found_none(second.check)).then_some(Self::SameVacancy)
    }
}

/// Whether an act is about what its actor checked: the same resource, or a value that both were given.
fn is_about(Act { event, check, .. }: Act, arguments: &Value) -> bool {
    let is_given = |asked: &Value| {
        let day = asked.as_str().filter(|_| is_time(asked)).and_then(|time| time.get(..10));
        leaves(arguments).any(|given| {
            are_equal(given, asked) || day.zip(given.as_str()).is_some_and(|(day, given)| given.starts_with(day))
        })
    };
    check.resource.covers(&event.resource)
        || leaves(&check.arguments()).filter(|asked| !asked.is_boolean() && !asked.is_null()).any(is_given)
}

/// Whether a check came back with a list that has this value, and was not asked for it.
fn offers(check: &Access, value: &Value) -> bool {
    first_list(&check.shown()).is_some_and(|members| members.iter().any(|member| holds(member, value)))
        && !holds(&check.arguments(), value)
}

/// Each takes an amount that the check showed to be there, and there was not enough for both.
fn is_overspent(first: Act, second: Act) -> bool {
    let taken = |Act { event, .. }: Act| match event.effect {
        Effect::Delta(delta) => delta.map(|delta| -delta),
        _ => number_in(event.arguments().as_object()?.iter().find(|(name, _)| is_amount(name))?.1)
            .filter(|_| event.is_addition()),
    };
    let available = |Act { event, timeline, check }: Act| -> Option<Decimal> {
        let (shown, asked) = (check.shown(), check.arguments());
        let mut numbers =
            leaves(&shown).filter(|leaf| leaf.is_number() && !leaves(&asked).any(|key| are_equal(key, leaf)));
        let only_number = numbers.next().filter(|_| numbers.next().is_none()).and_then(number_in);
        timeline.value(check, event.field()).as_ref().and_then(number_in).or(only_number)
    };
    let Some(((a, b), left)) = taken(first).zip(taken(second)).zip(available(second)) else { return false };
    available(first) == Some(left)
        && a.min(b) > Decimal::ZERO
        && a.max(b) <= left
        && a.checked_add(b).is_some_and(|both| both > left)
}

/// Its check counted two rows, or listed the two of one group, and it makes one of them fail the check's condition.
fn takes_one_of_two(Act { event, check, .. }: Act) -> bool {
    let (condition, assigned) = (check.arguments(), event.arguments());
    let is_falsified =
        |name: &Name| condition.get(name.as_str()).is_some_and(|wanted| !are_equal(wanted, &assigned[name.as_str()]));
    let rows = || {
        first_list(&check.shown())
            .filter(|_| !check.resource.keys.is_empty() && event.rule.once_per.is_empty())
            .map(|rows| rows.len().into())
    };
    check.number().or_else(rows) == Some(Decimal::TWO) && event.fields.names().into_iter().flatten().any(is_falsified)
}

/// Two times of one format are the ends of an interval, and any other has to be the same.
fn meet_in_time(times: &[Pair]) -> bool {
    let mut by_format = BTreeMap::<String, Vec<(&str, &str)>>::new();
    for (a, b) in times.iter().filter_map(|(_, a, b)| a.as_str().zip(b.as_str())) {
        by_format.entry(time_format(a)).or_default().push((a, b));
    }
    by_format.values().all(|times| match times[..] {
        [(a, b), (other_a, other_b)] => a.min(other_a).max(b.min(other_b)) < a.max(other_a).min(b.max(other_b)),
        _ => times.iter().all(|(a, b)| a == b),
    })
}

/// Whether what differs may say only whose act each is. Anything more, such as a room, may keep them apart.
fn differ_only_in_whose(differing: &[Pair]) -> bool {
    let says_whose = |(name, a, b): &&Pair| [a, b].iter().any(|value| is_who(name, value) || is_free_text(name, value));
    let others = differing.iter().filter(|pair| !says_whose(pair) && !is_amount(pair.0)).count();
    others == 0 || others == 1 && !differing.iter().any(|pair| says_whose(&pair))
}
