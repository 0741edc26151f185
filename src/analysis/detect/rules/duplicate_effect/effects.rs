//! How many of two calls' effects a later read shows.

use serde_json::Value;

use super::Call;
use super::request::asked;
use crate::analysis::detect::timeline::TimelineEvent;
use crate::analysis::meaning::compare::{are_equal, holds, number_in, shows};
use crate::analysis::meaning::{Access, CanonicalValue, Effect, descendants, leaves};

/// A longer result is not searched, since one could follow every repeat of a history.
const MAX_RESULT_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct Shown<'a> {
    pub(super) read: &'a Access<'a>,
    /// Else it shows one.
    pub(super) is_twice: bool,
}

/// The first read after both that says: one of their resource, or else the next few of either's actor.
pub(super) fn shown<'a>(first: Call<'a>, second: Call<'a>) -> Option<Shown<'a>> {
    let (timeline, context) = (second.timeline, second.timeline.context);
    let is_on_it = std::ptr::eq(first.timeline, timeline) && first.event.took_effect();
    let calls = if is_on_it { vec![first.event, second.event] } else { vec![second.event] };
    let own = timeline.later_observation(&calls).map(|read| read.access);
    let is_after = |read: &&Access| [first, second].iter().all(|call| context.is_before(call.event.call, read.call));
    let others = context.looks_after(second.event).chain(context.looks_after(first.event));
    let reads = own.into_iter().chain(others.filter(|read| second.event.is_addition() && is_after(read)));
    reads.filter(|read| read.call.result.json().len() <= MAX_RESULT_BYTES).find_map(|read| {
        let effects = match &second.event.effect {
            Effect::Delta(_) => deltas_shown(first, second.event, read)?,
            Effect::Patch(patch) => appends_shown(first, patch.new.first()?.trim(), read)?,
            _ => members_shown(first, second, read)?,
        };
        (effects > 0).then_some(Shown { read, is_twice: effects > 1 })
    })
}

fn deltas_shown(Call { event: first, timeline, .. }: Call, second: &TimelineEvent, read: &Access) -> Option<usize> {
    let Effect::Delta(Some(delta)) = second.effect else { return None };
    let before = number_in(&timeline.value_before(first, second.field())?.1)?;
    let moved = number_in(&timeline.value(read, second.field()).filter(|_| read.is_read())?)?.checked_sub(before)?;
    [1_usize, 2].into_iter().find(|&times| !delta.is_zero() && delta.checked_mul(times.into()) == Some(moved))
}

fn appends_shown(Call { event: first, timeline, .. }: Call, text: &str, read: &Access) -> Option<usize> {
    let times = |value: Value| {
        leaves(&value).filter_map(Value::as_str).map(|content| content.matches(text).count()).sum::<usize>()
    };
    let before = timeline.value_before(first, first.field()).map_or(0, |(_, value)| times(value));
    times(timeline.value(read, first.field()).filter(|_| !text.is_empty())?).checked_sub(before)
}

/// How many more members that either call could have made a result has, than the same read had before.
fn members_shown(first: Call, second: Call, read: &Access) -> Option<usize> {
    let is_same_read = |earlier: &&Access| earlier.operation() == read.operation() && earlier.index < first.event.index;
    let basis = second
        .event
        .basis
        .map(|basis| basis.access)
        .filter(|basis| basis.is_observation() && basis.index < first.event.index);
    let earlier = basis.or_else(|| first.timeline.context.looks_before(first.event).find(is_same_read));
    let effects = [first, second].map(|call| (call.event.access, call.event.arguments()));
    let count = |read: &Access| {
        let is_made =
            |member: &&Value| effects.iter().any(|(call, arguments)| could_have_made(call, arguments, member));
        let shown = read.shown();
        let lists = descendants(&shown).filter_map(Value::as_array);
        lists.map(|members| (members.iter().filter(is_made).count(), members.len())).max().unwrap_or_default()
    };
    let ((now, listed), before) = (count(read), earlier.map_or(0, |earlier| count(earlier).0));
    // A list that is as long as an argument may have reached its limit.
    let may_be_cut = read.call.result.cut || leaves(&read.arguments()).any(|limit| are_equal(limit, &listed.into()));
    now.checked_sub(before).filter(|&effects| effects > 1 || !may_be_cut)
}

/// Whether a member holds most of what a call was given, and has no field that says otherwise.
fn could_have_made(call: &Access, arguments: &Value, member: &Value) -> bool {
    let given = asked(call, arguments);
    let agrees =
        |(name, value): &(&str, &Value)| member.get(name).is_none_or(|own| shows(own, value) || holds(own, value));
    // What names the resource is in all of its members, so only the rest can tell them apart.
    let (naming, telling): (Vec<&Value>, Vec<&Value>) = given
        .iter()
        .map(|(_, value)| *value)
        .partition(|value| call.resource.has_key(&CanonicalValue::from(*value).to_string()));
    let own = call.value.as_ref().map(CanonicalValue::to_json);
    let telling = own.as_ref().map_or(if telling.is_empty() { naming } else { telling }, |value| vec![value]);
    let held = telling.iter().filter(|value| holds(member, value)).count();
    held > 0 && 2 * held >= telling.len() && given.iter().all(agrees)
}
