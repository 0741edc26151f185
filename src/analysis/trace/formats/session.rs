//! Who made a logged call, wherever its record says so.

use std::borrow::Cow;

use super::fields::{Field, Fields, squashed};
use super::record::Record;
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::json::Raw;
use crate::analysis::trace::span::OtherId;

/// As in `config.configurable.thread_id`.
const MAX_LEVELS: usize = 3;
const MAX_PATH_BYTES: usize = 128;
const MAX_OTHER_IDS: usize = 8;

/// What logs call whoever makes a series of calls. Each may as well be something else, so none is read as the session.
const ACTOR_NOUNS: &str = "sess session conv conversation thread chat run job task user actor worker client caller bot \
                           agent execution workflow invocation process pid instance correlation request trace";

pub(super) struct Caller<'a> {
    pub(super) session: Option<Cow<'a, str>>,
    pub(super) agent: Option<Cow<'a, str>>,
    pub(super) other_ids: Box<[OtherId]>,
}

pub(super) fn caller<'a>(fields: &Fields<'_, 'a>, collector: &mut Collector) -> Caller<'a> {
    let own = fields.entry(Field::Session).and_then(|entry| Some((entry.name, id(entry.value)?)));
    let is_settled = own.as_ref().is_some_and(|(name, _)| !may_be_of_the_system(name));
    let mut extras = Vec::new();
    for (name, value) in fields.extras() {
        flatten(name.into(), value, if is_settled { 1 } else { MAX_LEVELS }, &mut extras);
    }
    let nested = |field| extras.iter().filter(move |(path, _)| !is_settled && last_field(path) == Some(field));

    let own = own.map(|(name, value)| (Cow::Borrowed(name), value));
    let session = own.iter().chain(nested(Field::Session)).min_by_key(|(name, _)| may_be_of_the_system(name));
    let agent = fields.raw(Field::Agent).and_then(id);
    let agent =
        agent.or_else(|| nested(Field::Agent).next().filter(|_| session.is_none()).map(|(_, agent)| agent.clone()));
    // With nothing else to go by, a top-level field that looks like a session is reported whatever its values.
    let is_nameless = session.is_none()
        && agent.is_none()
        && ![Field::Session, Field::Agent, Field::TraceId].into_iter().any(|it| fields.has(it));
    let is_reported = |path: &str| is_nameless && fields.is_lookalike(path, Field::Session);
    let other_ids = extras.iter().filter(|(path, _)| may_name_an_actor(path) && !is_reported(path)).take(MAX_OTHER_IDS);
    let other_ids = other_ids.map(|(path, value)| OtherId { field: collector.shared(path), value: (**value).into() });
    Caller { session: session.map(|(_, session)| session.clone()), agent, other_ids: other_ids.collect() }
}

/// A name, or that of an object such as `{"id": "s1"}`.
fn id(value: Raw<'_>) -> Option<Cow<'_, str>> {
    value.text().or_else(|| Record::parse(value)?.text(["id", "name"]))
}

/// A `thread_id` is a conversation's to an agent framework, and the operating system's to a logger.
fn may_be_of_the_system(name: &str) -> bool {
    name.as_bytes().windows(6).any(|word| word.eq_ignore_ascii_case(b"thread"))
}

/// Adds each text and number in a value, with its dotted path.
fn flatten<'r, 'a>(path: Cow<'r, str>, value: Raw<'a>, levels: usize, found: &mut Vec<(Cow<'r, str>, Cow<'a, str>)>) {
    if path.len() > MAX_PATH_BYTES {
        return;
    }
    if let Some(text) = value.text().filter(|_| !value.is_blank()) {
        found.push((path, text));
    } else if levels > 1 {
        for (key, inner) in Record::parse(value).unwrap_or_default().fields {
            flatten(format!("{path}.{key}").into(), inner, levels - 1, found);
        }
    }
}

/// The field that a path ends in, whose name may have dots of its own.
fn last_field(path: &str) -> Option<Field> {
    path.match_indices('.').find_map(|(at, _)| Field::named(&path[at + 1..]))
}

fn may_name_an_actor(path: &str) -> bool {
    let name = squashed(path);
    let noun = ["uuid", "id", "name", "key", "email"].iter().find_map(|suffix| name.strip_suffix(suffix));
    ACTOR_NOUNS.split(' ').any(|known| name.ends_with(known) || noun.is_some_and(|noun| noun.ends_with(known)))
}
