//! A redactor that has read a history, and so knows which of its values are private by name.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use serde_json::Value;

use super::known::KnownValues;
use super::{Mask, Redactor};
use crate::analysis::trace::{History, Name, Origin, Payload, ToolCall};

/// A shorter private value, such as a PIN, equals some amount or id in any large history. It is hidden only in the
/// calls around it.
pub(super) const SHORTEST_UNMISTAKABLE: usize = 6;

/// Up to this many sets of nearby values are searched one by one. More are first made into one.
const MAX_NEARBY_SETS: usize = 16;
const MIN_BATCH: usize = 1024;

#[derive(Clone)]
pub(crate) struct HistoryMask {
    redactor: Redactor,
    pub(super) everywhere: Arc<KnownValues>,
    /// The short values of each call that has any, by its trace and id. A long listing is read only once.
    short_values: Arc<HashMap<(Name, Name), Arc<KnownValues>>>,
    nearby: Vec<Arc<KnownValues>>,
}

impl HistoryMask {
    pub fn new(redactor: &Redactor, calls: &[ToolCall]) -> Self {
        let learn = |call: &ToolCall| {
            let mut values = KnownValues::default();
            values.learn(call, &redactor.paths);
            (!values.is_empty()).then(|| (key(call), values))
        };
        let by_call: Vec<_> = calls.par_iter().with_min_len(MIN_BATCH).filter_map(learn).collect();
        let (mut everywhere, mut short_values) = (KnownValues::default(), HashMap::default());
        for (key, values) in by_call {
            let (short, long) = values.split(|text| text.len() < SHORTEST_UNMISTAKABLE);
            everywhere.merge(&long);
            short_values.extend((!short.is_empty()).then(|| (key, Arc::new(short))));
        }
        let (everywhere, short_values) = (everywhere.into(), short_values.into());
        Self { redactor: redactor.clone(), everywhere, short_values, nearby: Vec::new() }
    }

    /// The mask for one value that belongs to no call.
    pub fn of_document(redactor: &Redactor, document: &Value) -> Self {
        let mut values = KnownValues::default();
        values.learn_fields(document);
        Self { nearby: vec![values.into()], ..Self::new(redactor, &[]) }
    }

    /// The mask for text about these calls of its history.
    pub fn around(&self, calls: &[&ToolCall]) -> Self {
        let mut mask = self.clone();
        mask.nearby.extend(calls.iter().filter_map(|call| self.short_values.get(&key(call))).cloned());
        if mask.nearby.len() > MAX_NEARBY_SETS {
            let mut all = KnownValues::default();
            mask.nearby.iter().for_each(|values| all.merge(values));
            mask.nearby = vec![all.into()];
        }
        mask
    }

    fn history(&self, history: &History, is_wanted: impl Fn(&&ToolCall) -> bool) -> History {
        let mut definitions = history.definitions.clone();
        for definition in definitions.values_mut() {
            definition.description = self.name(&definition.description).into_owned();
        }
        History {
            calls: history.calls.iter().filter(is_wanted).map(|call| self.around(&[call]).call(call)).collect(),
            actors: history.actors.clone(),
            definitions,
            ..History::default()
        }
    }

    pub fn call(&self, call: &ToolCall) -> ToolCall {
        let name = |name: &Name| Name::from(self.name(name));
        let Origin { host, cwd, .. } = &*call.origin;
        let origin = Origin { host: host.as_ref().map(name), cwd: cwd.as_ref().map(name), ..(*call.origin).clone() };
        let mut change = call.change.clone();
        if let Some(change) = &mut change {
            change.resource = self.text(&change.resource).into_owned();
            change.value = change.value.as_ref().map(|value| self.json(value));
        }
        ToolCall {
            trace_id: name(&call.trace_id),
            session: name(&call.session),
            agent: call.agent.as_ref().map(name),
            origin: origin.into(),
            plan: call.plan.as_deref().map(|plan| self.text(plan).into()),
            args: self.payload(&call.args),
            result: self.payload(&call.result),
            error: call.error.as_deref().map(|error| self.text(error).into()),
            attributes: None,
            client_requests: None,
            change,
            ..call.clone()
        }
    }

    pub(super) fn payload(&self, payload: &Payload) -> Payload {
        let raw = payload.peek();
        let value = self.json(&raw);
        // The recorded text may spell a private value in a way that its parser knew and we do not.
        let original = payload.original().filter(|_| value == *raw).map(|text| self.text(text));
        Payload::from_parts(&value, original.as_deref(), payload.cut)
    }
}

fn key(call: &ToolCall) -> (Name, Name) {
    (call.trace_id.clone(), call.id.clone())
}

impl Mask for HistoryMask {
    fn name<'t>(&self, name: &'t str) -> Cow<'t, str> {
        self.redactor.replace(name, |part| self.everywhere.find(part))
    }

    fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let known = || self.nearby.iter().chain([&self.everywhere]);
        self.redactor.replace(text, |part| known().flat_map(|values| values.find(part)).collect())
    }

    fn json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Number(number) => {
                // A whole number may have been recorded as `4.0`.
                match self.text(number.to_string().trim_end_matches(".0")) {
                    Cow::Owned(pseudonym) => pseudonym.into(),
                    Cow::Borrowed(_) => value.clone(),
                }
            }
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, field)| (self.name(key), self.json(field))).collect(),
            Value::Null | Value::Bool(_) => value.clone(),
        }
    }
}

impl Redactor {
    /// The sessions of the `cited` calls, each given by its redacted trace and its id. They are fit to be stored and shown to a model.
    pub(crate) fn excerpt<'r>(&self, history: &History, cited: impl Iterator<Item = (&'r str, &'r str)>) -> History {
        let cited: HashSet<_> = cited.collect();
        if cited.is_empty() {
            return HistoryMask::new(self, &[]).history(history, |_| false);
        }
        let mask = HistoryMask::new(self, &history.calls);
        let ids: HashSet<&str> = cited.iter().map(|(_, id)| *id).collect();
        let is_cited =
            |call: &&ToolCall| ids.contains(&*call.id) && cited.contains(&(&*mask.name(&call.trace_id), &*call.id));
        let witnesses: Vec<&ToolCall> = history.calls.iter().filter(is_cited).collect();
        let sessions: HashSet<&Name> = witnesses.iter().map(|call| &call.session).collect();

        mask.around(&witnesses).history(history, |call| sessions.contains(&call.session))
    }

    /// One call, when the others are not known.
    pub(crate) fn call(&self, call: &ToolCall) -> ToolCall {
        HistoryMask::new(self, std::slice::from_ref(call)).around(&[call]).call(call)
    }

    /// Every session.
    pub(crate) fn whole(&self, history: &History) -> History {
        HistoryMask::new(self, &history.calls).history(history, |_| true)
    }
}
