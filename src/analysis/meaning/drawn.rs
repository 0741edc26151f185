//! Ties a write to the result that it drew on, whatever the tools are taken to do.

use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;
use serde_json::Value;

use super::compare::is_derived;
use super::record::{field_named, is_scalar, member_holding, structured};
use super::view::result_of;
use super::{
    Access, CanonicalValue, Certainty, Effect, Fields, Interpretation, Op, Outcome, System, ToolRule, descendants,
    leaves,
};
use crate::analysis::trace::History;

/// How many of an actor's last calls are searched.
const CALLS_SEARCHED: usize = 8;
const MIN_BATCH: usize = 4096;

/// A read that a call turned out to be.
struct Drawn {
    call: usize,
    /// What it showed of the resource, unless that was only its key.
    record: Option<Value>,
}

/// A result that holds the key of a later write is that write's basis.
pub(super) fn add_reads<'h>(all: &mut Interpretation<'h>, history: &'h History) {
    let writes = all.accesses.par_iter().enumerate().with_min_len(MIN_BATCH);
    let found: Vec<(usize, Drawn)> =
        writes.filter_map(|(place, write)| Some((place, find(write, all, history)?))).collect();
    let (mut rules, mut reads) = (HashMap::default(), Vec::new());
    for (place, Drawn { call, record }) in found {
        let write = &mut all.accesses[place];
        let (sighted, read) = rules.entry(write.operation().clone()).or_insert_with(|| {
            // A guess calls a tool blind if it knows of no way to read its resource.
            let blind = write.rule.blind.filter(|_| !write.rule.is_guess() || !write.is_replace());
            let because = Some("its result holds the key of a later write".to_owned());
            let read = ToolRule { op: Some(Op::Read), certainty: Certainty::Observed, because, ..ToolRule::default() };
            (Arc::new(ToolRule { blind, ..ToolRule::clone(&write.rule) }), Arc::new(read))
        });
        write.rule = Arc::clone(sighted);
        let effect = if record.is_some() { Effect::Read { partial: false } } else { Effect::List { partial: true } };
        let read =
            Access::new((&history.calls[call], call), Arc::clone(read), write.resource.clone(), effect, Outcome::Ok);
        reads.push(Access { value: record.as_ref().map(CanonicalValue::from), ..read });
    }
    if !reads.is_empty() {
        reads.sort_by(|a, b| (a.index, &a.resource.name).cmp(&(b.index, &b.resource.name)));
        reads.dedup_by(|a, b| (a.index, &a.resource.name) == (b.index, &b.resource.name));
        all.accesses.append(&mut reads);
        all.accesses.sort_by_key(|access| access.index);
    }
}

/// A write that names nothing, and whose value was plainly made from what a read returned, writes that back.
pub(super) fn place_write_backs(all: &mut Interpretation, history: &History) {
    for place in 0..all.accesses.len() {
        let write = &all.accesses[place];
        let names_nothing = write.rule.is_guess() && write.resource.keys.iter().all(|key| **key == *write.call.session);
        let Some(value) =
            write.value.as_ref().filter(|value| names_nothing && write.is_replace() && value.number().is_none())
        else {
            continue;
        };
        let (written, reads) = (
            value.to_json(),
            history.earlier_calls(write.index).take(CALLS_SEARCHED).flat_map(|call| all.accesses_of(call)),
        );
        let is_its_source =
            |read: &&Access| read.is_read() && !read.resource.keys.is_empty() && is_derived(&read.result(), &written);
        let Some(resource) = reads.filter(is_its_source).map(|read| read.resource.clone()).next() else { continue };
        let rule = Arc::new(ToolRule { blind: None, ..ToolRule::clone(&write.rule) });
        all.accesses[place] = Access { resource, rule, fields: Fields::default(), ..write.clone() };
    }
}

fn find(write: &Access, all: &Interpretation, history: &History) -> Option<Drawn> {
    // A folder's listing shows no file's content, and a manifest says which reads count.
    let is_named_by_user =
        write.rule.certainty == Certainty::Declared || write.resource.system == System::Host && !write.is_statement();
    let needs_a_read = write.is_replace() || matches!(write.effect, Effect::Patch(_));
    let key = write.resource.keys.last().filter(|_| needs_a_read && !is_named_by_user)?;
    let earlier = || {
        history
            .earlier_calls(write.index)
            .filter(|&call| history.calls[call].turn() != write.call.turn())
            .take(CALLS_SEARCHED)
    };
    let has_a_basis = |call| {
        all.accesses_of(call)
            .iter()
            .any(|access| access.resource.covers(&write.resource) && (access.saw_state() || access.is_ok()))
    };
    if earlier().any(has_a_basis) {
        return None;
    }
    earlier().find_map(|call| {
        let meaning = &all.call_meanings[call];
        let own = all.accesses_of(call).iter().find(|access| access.is_observation());
        if meaning.op.mutates() && own.is_none() || meaning.role.is_in_doubt {
            return None;
        }
        let read = own.filter(|read| read.is_statement() && write.is_statement());
        let table = |access: &Access| {
            access.operation().split_once(' ').map(|(_, table)| table.trim_end_matches("/*").to_owned())
        };
        if read.is_some_and(|read| table(read) != table(write)) {
            return None;
        }
        let shown =
            own.map_or_else(|| structured(std::borrow::Cow::Owned(result_of(&history.calls[call]))), Access::shown);
        let arguments = own.map_or_else(|| history.calls[call].args.peek(), Access::arguments);
        let is_asked_for = |key: &str| leaves(&arguments).any(|argument| is_scalar(argument, key));
        if !write.resource.keys.iter().all(|key| is_asked_for(key) || leaves(&shown).any(|leaf| is_scalar(leaf, key))) {
            return None;
        }
        // User 42 is not order 42, but two statements on one table mean one row.
        let record = match (is_asked_for(key), read) {
            (true, Some(_)) => Some(shown.as_array().filter(|rows| rows.len() == 1).map_or(&*shown, |rows| &rows[0])),
            (true, None) => return None,
            (false, _) => member_holding(&shown, key),
        };
        let shows_a_field = |record: &&Value| {
            write.fields.names().into_iter().flatten().any(|name| field_named(record, name).is_some())
        };
        let is_listed =
            || descendants(&shown).filter_map(Value::as_array).flatten().any(|member| is_own_id(member, key));
        let record =
            record.filter(|record| read.is_some() || shows_a_field(record)).filter(|record| record.is_object());
        let mut record = record.cloned();
        // What a query asked for holds of each row that it found.
        if let Some((own, asked)) =
            record.as_mut().and_then(Value::as_object_mut).zip(arguments.as_object()).filter(|_| read.is_some())
        {
            *own = asked.clone().into_iter().chain(std::mem::take(own)).collect();
        }
        (record.is_some() || is_listed()).then_some(Drawn { call, record })
    })
}

/// A member's first field says what it is, and the others what it refers to.
fn is_own_id(member: &Value, key: &str) -> bool {
    is_scalar(member.as_object().and_then(|fields| fields.get("id").or(fields.values().next())).unwrap_or(member), key)
}
