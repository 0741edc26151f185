//! How findings name actors, values and times. All text from a trace enters a sentence through here.

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde_json::Value;

use super::hit::{Hit, WitnessStep};
use crate::analysis::meaning::{Access, CanonicalValue, Effect, Failure, Outcome, Resource};
use crate::analysis::redact::Mask;
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{ActorId, History, Name, ToolCall};

const MAX_VALUE_CHARS: usize = 60;
const MAX_NAME_CHARS: usize = 120;
const MAX_ID_CHARS: usize = 20;

pub(super) struct Formatter {
    pub(super) mask: Box<dyn Mask>,
    /// The finding's resource.
    pub(super) resource: String,
    actors: Vec<ActorName>,
    /// The resource as it is, and the field of it that the finding is about.
    part: (Resource, Option<Name>),
}

struct ActorName {
    actor: ActorId,
    /// For a table: `b7`.
    short: String,
    /// For a sentence: `session b7`.
    long: String,
}

impl Formatter {
    pub(super) fn new(Hit { timeline, steps, field, .. }: &Hit, mask: Box<dyn Mask>) -> Self {
        let actors = ActorName::of_each(steps.iter().map(|step| step.access.call), timeline.context.history, &*mask);
        let resource = one_line(&mask.text(&timeline.resource.name), MAX_NAME_CHARS);
        Self { resource, actors, mask, part: (timeline.resource.clone(), field.clone()) }
    }

    /// With names for the actors of these steps instead.
    pub(super) fn naming(self, steps: &[WitnessStep], history: &History) -> Self {
        Self { actors: ActorName::of_each(steps.iter().map(|step| step.access.call), history, &*self.mask), ..self }
    }

    fn name(&self, access: &Access) -> Option<&ActorName> {
        self.actors.iter().find(|name| name.actor == access.call.actor)
    }

    pub(super) fn label(&self, access: &Access) -> &str {
        self.name(access).map_or("?", |name| &name.short)
    }

    pub(super) fn who(&self, access: &Access) -> &str {
        self.name(access).map_or("another agent", |name| &name.long)
    }

    /// Who, at the start of a sentence.
    pub(super) fn subject(&self, access: &Access) -> String {
        let (first, rest) = self.who(access).split_at_checked(1).unwrap_or_default();
        first.to_ascii_uppercase() + rest
    }

    pub(super) fn tool(&self, access: &Access) -> String {
        one_line(&access.call.tool, MAX_NAME_CHARS)
    }

    /// The tools of two calls, named once if they are the same.
    pub(super) fn tools(&self, a: &Access, b: &Access) -> String {
        if a.call.tool == b.call.tool { self.tool(a) } else { format!("{} and {}", self.tool(a), self.tool(b)) }
    }

    /// ` at 10:05:00`, or nothing if the time was not recorded.
    pub(super) fn at(&self, access: &Access) -> String {
        access.call.start.map_or_else(String::new, |start| format!(" at {}", start.to_utc().format("%H:%M:%S")))
    }

    /// What a call read or wrote, in the finding's field if it has one.
    pub(super) fn value_of(&self, access: &Access) -> Option<String> {
        Some(self.value(&self.unmasked_value_of(access)?))
    }

    fn unmasked_value_of(&self, access: &Access) -> Option<CanonicalValue> {
        let (resource, field) = &self.part;
        let Some(field) = field else { return access.value.clone() };
        access.value_in(resource, Some(field)).as_ref().map(CanonicalValue::from)
    }

    pub(super) fn value(&self, value: &CanonicalValue) -> String {
        // A field's name may be all that says that its value is private.
        let field = self.part.1.as_deref().map(|name| (name, Value::from_iter([(name, value.to_json())])));
        let masked = field.and_then(|(name, record)| {
            Some(self.mask.json(&record)).filter(|it| *it != record)?.get(name).map(CanonicalValue::from)
        });
        match masked.as_ref().unwrap_or(value) {
            CanonicalValue::Text(text) => self.quote(text),
            CanonicalValue::Json(json) => {
                let masked = serde_json::from_str(json).map(|json| self.mask.json(&json).to_string());
                one_line(&masked.unwrap_or_else(|_| self.mask.text(json).into_owned()), MAX_VALUE_CHARS)
            }
            other => one_line(&self.mask.text(&other.to_string()), MAX_VALUE_CHARS),
        }
    }

    /// Such as `amount 40`.
    pub(super) fn argument(&self, name: &str, value: &Value) -> String {
        let masked = self.mask.json(&Value::from_iter([(name, value.clone())]));
        one_line(&format!("{} {}", self.mask.text(name), CanonicalValue::from(&masked[name])), MAX_VALUE_CHARS)
    }

    pub(super) fn quote(&self, text: &str) -> String {
        format!("\"{}\"", one_line(&self.mask.text(text), MAX_VALUE_CHARS))
    }

    /// Whether a call read or wrote a number that may not be shown, nor any sum that it is in.
    pub(super) fn hides_number_of(&self, access: &Access) -> bool {
        let delta = if let Effect::Delta(delta) = access.effect { delta } else { None };
        // A tool that subtracts is given the amount without its sign.
        let mut numbers = self
            .unmasked_value_of(access)
            .and_then(|value| value.number())
            .into_iter()
            .chain(delta)
            .chain(delta.map(|delta| -delta));
        numbers.any(|number| self.value(&CanonicalValue::Number(number)) != number.normalize().to_string())
    }

    /// `the count`, or `the value` where the field's name would not read as a noun.
    pub(super) fn field(&self, access: &Access) -> String {
        let field = self
            .part
            .1
            .as_deref()
            .or(access.field())
            .filter(|field| field.len() > 1 && !["args", "result"].contains(field));
        format!("the {}", one_line(&self.mask.text(field.unwrap_or("value")), MAX_VALUE_CHARS))
    }

    /// What a call did, as in `wrote 95`, without its outcome.
    pub(super) fn did(&self, access: &Access) -> String {
        let value = self.value_of(access);
        let with =
            |verb: &str, bare: &str| value.as_ref().map_or_else(|| bare.to_owned(), |value| format!("{verb} {value}"));
        match &access.effect {
            Effect::Read { .. } if access.outcome == Outcome::Failed(Failure::NotFound) => "found nothing".to_owned(),
            Effect::Read { partial: true } => "read part of it".to_owned(),
            Effect::Read { .. } => with("read", "read it"),
            Effect::List { .. } => "listed it".to_owned(),
            Effect::Create { .. } => with("created it with", "created it"),
            Effect::Send => with("sent", "sent it"),
            Effect::Replace { .. } => with("wrote", "wrote it"),
            Effect::Delete => "deleted it".to_owned(),
            Effect::Patch(patch) => {
                patch.new.first().map_or_else(|| "changed it".to_owned(), |new| format!("put in {}", self.quote(new)))
            }
            Effect::Delta(delta) => {
                let delta = delta.filter(|_| !self.hides_number_of(access));
                delta.map_or_else(|| "adjusted it".to_owned(), |delta| format!("changed it by {}", signed(delta)))
            }
            Effect::Select => with("selected", "selected it"),
            Effect::Use { .. } => "used it".to_owned(),
        }
    }

    /// What a call did, or how it failed.
    pub(super) fn action(&self, access: &Access) -> String {
        match access.outcome {
            _ if access.is_ok() || access.saw_state() => self.did(access),
            Outcome::Unknown => format!("{}, outcome unknown{}", self.did(access), self.error(access)),
            Outcome::Refused => format!("was refused{}", self.error(access)),
            _ => format!("failed{}", self.error(access)),
        }
    }

    /// A call's error in brackets, with a leading space; nothing if it has no text.
    pub(super) fn error(&self, access: &Access) -> String {
        match crate::analysis::meaning::error_message(access.call) {
            _ if access.call.never_ended => " (it never ended)".to_owned(),
            Some(message) => format!(" ({})", self.quote(&message)),
            None => String::new(),
        }
    }
}

impl ActorName {
    fn of_each<'c>(calls: impl Iterator<Item = &'c ToolCall>, history: &History, mask: &dyn Mask) -> Vec<Self> {
        let mut actors_calls = Vec::<&ToolCall>::new();
        for call in calls {
            if actors_calls.iter().all(|known| known.actor != call.actor) {
                actors_calls.push(call);
            }
        }
        actors_calls.iter().map(|call| Self::new(call, &actors_calls, history, mask)).collect()
    }

    /// The shortest name that tells this call's actor from those of `actors_calls`.
    fn new(call: &ToolCall, actors_calls: &[&ToolCall], history: &History, mask: &dyn Mask) -> Self {
        let named = |sort: &str, short: String| Self { actor: call.actor, long: format!("{sort} {short}"), short };
        let others = || actors_calls.iter().filter(|other| other.actor != call.actor);
        let mates = || others().filter(|other| other.session == call.session);
        let is_sub_agent = |call: &ToolCall| history.actor(call.actor).delegated;
        match &call.agent {
            Some(actor) if call.change.is_some() => {
                named("an outside change by", one_line(&mask.name(actor), MAX_ID_CHARS))
            }
            _ if mates().next().is_none() && call.session == History::UNNAMED => {
                Self { actor: call.actor, short: "agent".to_owned(), long: "the agent".to_owned() }
            }
            _ if mates().next().is_none() => {
                named("session", short_id(&mask.name(&call.session), others().map(|other| &*other.session)))
            }
            Some(agent) if mates().all(|mate| mate.agent != call.agent) => {
                named("agent", one_line(&mask.name(agent), 2 * MAX_ID_CHARS))
            }
            _ if is_sub_agent(call) => {
                let number = actors_calls
                    .iter()
                    .filter(|other| is_sub_agent(other))
                    .take_while(|other| other.actor != call.actor)
                    .count()
                    + 1;
                Self { actor: call.actor, short: format!("sub-{number}"), long: format!("sub-agent {number}") }
            }
            _ if mates().all(|mate| is_sub_agent(mate)) => {
                Self { actor: call.actor, short: "main".to_owned(), long: "the main agent".to_owned() }
            }
            _ if mates().all(|mate| mate.trace_id != call.trace_id) => {
                named("trace", short_id(&mask.name(&call.trace_id), mates().map(|mate| &*mate.trace_id)))
            }
            _ => named(
                "run",
                (actors_calls.iter().take_while(|other| other.actor != call.actor).count() + 1).to_string(),
            ),
        }
    }
}

/// For each call, a short name that tells its actor from the others'.
pub(crate) fn actor_labels(calls: &[&ToolCall], history: &History, mask: &dyn Mask) -> Vec<String> {
    let actors = ActorName::of_each(calls.iter().copied(), history, mask);
    let label = |call: &&ToolCall| {
        let name = actors.iter().find(|name| name.actor == call.actor)?;
        let has_namesake = actors.iter().any(|other| other.actor != name.actor && other.short == name.short);
        let number = actors.iter().position(|other| other.actor == name.actor)? + 1;
        Some(if has_namesake { format!("{} ({number})", name.short) } else { name.short.clone() })
    };
    calls.iter().filter_map(label).collect()
}

/// A long id's start, or its end if that is where it differs from `others` or has its digits.
fn short_id<'a>(id: &str, mut others: impl Iterator<Item = &'a str>) -> String {
    const KEPT: usize = 8;
    let (start, end) =
        (&id[..id.floor_char_boundary(KEPT)], &id[id.floor_char_boundary(id.len().saturating_sub(KEPT))..]);
    let shown = match () {
        () if id.len() <= MAX_ID_CHARS => id.to_owned(),
        () if start.chars().all(|c| c.is_ascii_hexdigit()) && !others.any(|other| other.starts_with(start)) => {
            start.to_owned()
        }
        () => format!("…{end}"),
    };
    one_line(&shown, MAX_ID_CHARS)
}

/// A time of day to the millisecond.
pub(crate) fn clock_time(time: DateTime<Utc>) -> String {
    time.format("%H:%M:%S%.3f").to_string()
}

/// With its sign, as in `+3` or `-0.5`.
pub(super) fn signed(number: Decimal) -> String {
    format!("{:+}", number.normalize())
}

/// `1 call`, `2 calls`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A length of time as a person would say it.
pub(crate) fn duration(nanos: i64) -> String {
    let seconds = nanos.max(0) as f64 / 1e9;
    match seconds {
        ..0.001 => "under 1 ms".to_owned(),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..10.0 => format!("{} s", format!("{seconds:.1}").trim_end_matches(".0")),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} minutes", seconds / 60.0),
        ..172_800.0 => format!("{:.0} hours", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}
