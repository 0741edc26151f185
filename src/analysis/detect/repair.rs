//! What a damaged record holds, what is missing from it, and what it should hold. A wrong figure is worse than none.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::formatter::Formatter;
use super::hit::{Grade, Hit};
use super::intent::{Amount, Intent, NoFigure, other_fields, without};
use super::{Detection, Kind};
use crate::analysis::meaning::compare::holds;
use crate::analysis::meaning::{Access, CanonicalValue, Effect, descendants, is_amount, result_ids};
use crate::analysis::trace::Time;
use crate::analysis::trace::text::one_line;

const MAX_EFFECTS: usize = 32;
const MAX_NAME_CHARS: usize = 120;

/// What it takes to put a record right, as far as the calls show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Repair {
    /// The part of the record that is wrong. If there are several, each figure is a JSON object by their names.
    pub field: Option<String>,
    /// The last value seen. For a duplicate, all the effects.
    pub observed: Option<String>,
    /// When the last call on the record was made. The record may have changed since.
    pub observed_at: Option<DateTime<Utc>>,
    /// What every lost write together would have added: a difference, or members. For a duplicate, the extra effects.
    pub missing: Option<String>,
    /// The value to restore. For a duplicate, the one effect to keep.
    pub expected: Option<String>,
    /// From when the record was followed. An earlier loss is not in the figures.
    pub since: Option<DateTime<Utc>>,
    /// What the figures assume, or why there are none.
    pub note: String,
}

/// If the write lost changes to several fields, each figure is an object with one member for each.
pub(super) fn of_lost_change(hit: &Hit, intent: &Result<Intent, NoFigure>, formatter: &Formatter) -> Repair {
    let field = intent.as_ref().map_or(hit.field.as_deref(), |intent| intent.field);
    let first = of_field(hit, field, intent, formatter);
    let others = if field.is_some() { other_fields(hit, field) } else { Vec::new() };
    if others.is_empty() {
        return first;
    }
    let mut all = vec![first];
    all.extend(others.iter().map(|(field, intent)| of_field(hit, Some(field), intent, formatter)));
    let name = |repair: &Repair| repair.field.clone().unwrap_or_default();
    let by_field = |figure: fn(&Repair) -> &Option<String>| {
        let member = |repair: &Repair| {
            let text = figure(repair).as_deref()?;
            Some((name(repair), serde_json::from_str(text).unwrap_or_else(|_| Value::from(text))))
        };
        let members = serde_json::Map::from_iter(all.iter().filter_map(member));
        (!members.is_empty()).then(|| Value::from(members).to_string())
    };
    let reasons =
        all.iter().filter(|it| it.expected.is_none()).map(|it| format!("No figure for {}: {}", name(it), it.note));
    let assumed = all.iter().find(|it| it.expected.is_some()).map(|it| it.note.clone());
    Repair {
        field: Some(Vec::from_iter(all.iter().map(name)).join(", ")),
        observed: by_field(|repair| &repair.observed),
        observed_at: all.iter().filter_map(|repair| repair.observed_at).max(),
        missing: by_field(|repair| &repair.missing),
        expected: by_field(|repair| &repair.expected),
        since: all.iter().filter_map(|repair| repair.since).max(),
        note: Vec::from_iter(assumed.into_iter().chain(reasons)).join(" "),
    }
}

fn of_field(hit: &Hit, field: Option<&str>, intent: &Result<Intent, NoFigure>, formatter: &Formatter) -> Repair {
    let timeline = hit.timeline;
    let mut on_it = timeline.events.iter().filter(|event| field.is_none_or(|field| event.fields.include(field)));
    let last = on_it.rfind(|event| event.took_effect() || event.is_read() && event.is_ok());
    let settled = last.filter(|it| it.is_ok() && (it.is_read() || it.is_replace()) && timeline.is_quiet(it, it));
    let known = Repair {
        field: field.map(|field| one_line(&formatter.mask.text(field), MAX_NAME_CHARS)),
        observed: settled
            .filter(|_| hit.field.is_none() || hit.field.as_deref() == field)
            .and_then(|event| formatter.value_of(event)),
        observed_at: last.and_then(|event| start_of(event)),
        ..Repair::default()
    };
    let with_figures = |intent: &Intent| {
        let show = |amount: &Amount| whole(amount, field, formatter);
        let order = if intent.held.is_some() { "" } else { " Which of the last writes landed last is not known." };
        Ok(Repair {
            observed: intent.held.as_ref().map(show).transpose()?,
            missing: intent.held.as_ref().map(|held| difference(held, &intent.expected, show)).transpose()?,
            expected: Some(show(&intent.expected)?),
            since: start_of(intent.since),
            note: format!("If each write meant a change from what it had read.{order}"),
            ..known.clone()
        })
    };
    let repair: Result<Repair, NoFigure> = intent.as_ref().map_err(|why| *why).and_then(with_figures);
    repair.unwrap_or_else(|why| Repair { note: why.to_string(), ..known })
}

/// Never cut, since it is to be written back.
fn whole(amount: &Amount, field: Option<&str>, formatter: &Formatter) -> Result<String, NoFigure> {
    let value = match amount {
        Amount::Number(number) => CanonicalValue::Number(*number).to_json(),
        Amount::Members(members) => members.clone().into(),
    };
    // A field's name may be all that says that its value is private.
    let record = Value::from_iter([(field.unwrap_or("value"), value.clone())]);
    let masked = formatter.mask.json(&record).as_object().and_then(|record| record.values().next().cloned());
    match amount {
        _ if masked.as_ref() != Some(&value) => Err(NoFigure::Redacted),
        Amount::Number(number) => Ok(number.normalize().to_string()),
        Amount::Members(_) => Ok(value.to_string()),
    }
}

fn difference(
    held: &Amount,
    expected: &Amount,
    show: impl Fn(&Amount) -> Result<String, NoFigure>,
) -> Result<String, NoFigure> {
    match (held, expected) {
        (Amount::Number(held), Amount::Number(expected)) => {
            Ok(expected.checked_sub(*held).ok_or(NoFigure::NotCombinable)?.normalize().to_string())
        }
        (Amount::Members(held), Amount::Members(expected)) => {
            let (lacking, back) = (show(&Amount::Members(without(expected, held)))?, without(held, expected));
            Ok(if back.is_empty() {
                lacking
            } else {
                format!("{lacking}, and without {}", show(&Amount::Members(back))?)
            })
        }
        _ => Err(NoFigure::NotCombinable),
    }
}

/// `None` unless something was done more than once.
pub(super) fn of_duplicate(detection: &Detection, formatter: &Formatter) -> Option<Repair> {
    let best = Some(detection.hit).filter(|hit| hit.kind == Kind::DuplicateEffect && hit.grade != Grade::Low)?;
    let repeats = detection.hits.iter().filter(|hit| hit.kind == best.kind && hit.grade != Grade::Low);
    let calls = BTreeMap::from_iter(repeats.flat_map(|hit| hit.culprits()).map(|call| (call.index, call)));
    let calls = Vec::from_iter(calls.into_values());
    let read = best.steps.iter().find(|step| !step.is_culprit).map(|step| step.access);
    let known = Repair { observed_at: read.or(calls.last().copied()).and_then(start_of), ..Repair::default() };
    if calls.len() > MAX_EFFECTS {
        return Some(Repair { note: format!("It was done over {MAX_EFFECTS} times."), ..known });
    }

    if may_have_been_undone(best, &calls) {
        return Some(Repair { note: "A later call may have undone one of them.".to_owned(), ..known });
    }

    let is_shown_twice = read.is_some() && calls.len() == 2;
    let describe = |call: &&Access| {
        let id = own_id(call).map(|(_, id)| id).or_else(|| other_id(read.filter(|_| is_shown_twice)?, &calls));
        effect(call, id, formatter)
    };
    let effects = Vec::from_iter(calls.iter().filter(|call| call.is_ok() || is_shown_twice).map(describe));
    let observed = (!effects.is_empty()).then(|| effects.join(", "));
    Some(match effects.split_first().filter(|_| effects.len() == calls.len()) {
        Some((first, extra)) => Repair {
            observed,
            missing: Some(extra.join(", ")),
            expected: Some(first.clone()),
            note: match best.grade {
                Grade::Proven => "Undo what is extra, and keep the first.".to_owned(),
                _ => "Unless the repeat was meant, undo what is extra.".to_owned(),
            },
            ..known
        },
        None => Repair { observed, note: NoFigure::UnknownOutcome.to_string(), ..known },
    })
}

/// Whether another tool has changed the record since, or its last read lists only some of the effects.
fn may_have_been_undone(hit: &Hit, calls: &[&Access]) -> bool {
    let Some(last) = calls.last() else { return false };
    let later = hit.timeline.after(last);
    let lists_only_some = later.iter().rfind(|it| it.is_observation() && it.is_ok()).is_some_and(|read| {
        let shown = read.shown();
        let is_listed = |(name, id): (String, CanonicalValue)| {
            descendants(&shown).filter_map(|it| it.get(&name)).any(|it| CanonicalValue::from(it) == id)
        };
        let listed = Vec::from_iter(calls.iter().filter_map(|call| own_id(call)).map(is_listed));
        listed.contains(&true) && listed.contains(&false)
    });
    lists_only_some || later.iter().any(|it| it.took_effect() && it.operation() != last.operation())
}

/// Such as `re_8b8e (amount_cents 16218)`.
fn effect(call: &Access, id: Option<CanonicalValue>, formatter: &Formatter) -> String {
    let name = match id {
        Some(id) => one_line(&formatter.mask.text(&id.to_string()), MAX_NAME_CHARS),
        None => format!("the call{}", formatter.at(call)),
    };
    let size = match call.effect {
        Effect::Delta(_) => Some(formatter.did(call)),
        _ => amount(call).map(|(name, amount)| formatter.argument(&name, &amount)),
    };
    size.into_iter().fold(name, |name, size| format!("{name} ({size})"))
}

fn amount(call: &Access) -> Option<(String, Value)> {
    let arguments = call.arguments();
    let mut fields = arguments.as_object()?.iter();
    let found = fields.find(|(name, value)| is_amount(name) && CanonicalValue::from(*value).number().is_some());
    found.map(|(name, value)| (name.clone(), value.clone()))
}

/// The id that its result gives its effect, with the name of that.
fn own_id(call: &Access) -> Option<(String, CanonicalValue)> {
    let result = call.is_ok().then(|| call.shown())?;
    result_ids(&result, &call.arguments()).into_iter().next().map(|(name, id)| (name.to_owned(), id))
}

/// The id of the call that got no answer, if a read lists just one more like its twin's.
fn other_id(read: &Access, twins: &[&Access]) -> Option<CanonicalValue> {
    let (twin, (name, id)) = twins.iter().find_map(|call| Some((call, own_id(call)?)))?;
    let (shown, amount) = (read.shown(), amount(twin));
    let alike = descendants(&shown).filter(|member| amount.as_ref().is_none_or(|(_, amount)| holds(member, amount)));
    let mut ids = Vec::from_iter(alike.filter_map(|member| member.get(&name)).map(CanonicalValue::from));
    let listed = ids.len();
    ids.retain(|other| *other != id);
    ids.pop().filter(|_| listed == 2 && ids.is_empty())
}

fn start_of(access: &Access) -> Option<DateTime<Utc>> {
    access.call.start.map(Time::to_utc)
}
