//! A redactor that has read a history, and so knows which of its values are private by name.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashSet;
use serde_json::Value;

use super::known::KnownValues;
use super::{Mask, Redactor};
use crate::analysis::trace::{History, Name, Origin, Payload, ToolCall};

/// A shorter private value, such as a PIN, equals some amount or id in any large history. It is hidden only in the
/// calls around it.
const SHORTEST_UNMISTAKABLE: usize = 6;

#[derive(Clone)]
pub(crate) struct HistoryMask {
    redactor: Redactor,
    everywhere: Arc<KnownValues>,
    nearby: KnownValues,
}

impl HistoryMask {
    pub fn new<'c>(redactor: &Redactor, calls: impl IntoIterator<Item = &'c ToolCall>) -> Self {
        let mut everywhere = KnownValues::default();
        for call in calls {
            everywhere.learn(call, &redactor.paths, |value| value.len() >= SHORTEST_UNMISTAKABLE);
        }
        Self { redactor: redactor.clone(), everywhere: everywhere.into(), nearby: KnownValues::default() }
    }

    /// The mask for one value that belongs to no call.
    pub fn of_document(redactor: &Redactor, document: &Value) -> Self {
        let mut nearby = KnownValues::default();
        nearby.learn_fields(document, |_| true);
        Self { redactor: redactor.clone(), everywhere: Arc::default(), nearby }
    }

    /// The mask for text about these calls.
    pub fn around(&self, calls: &[&ToolCall]) -> Self {
        let mut mask = self.clone();
        for call in calls {
            mask.nearby.learn(call, &self.redactor.paths, |value| value.len() < SHORTEST_UNMISTAKABLE);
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
            change,
            ..call.clone()
        }
    }

    fn payload(&self, payload: &Payload) -> Payload {
        let raw = payload.peek();
        let value = self.json(&raw);
        // The recorded text may spell a private value in a way that its parser knew and we do not.
        let original = payload.original().filter(|_| value == *raw).map(|text| self.text(text));
        Payload::from_parts(&value, original.as_deref(), payload.cut)
    }
}

impl Mask for HistoryMask {
    fn name<'t>(&self, name: &'t str) -> Cow<'t, str> {
        self.redactor.replace(name, |part| self.everywhere.find(part))
    }

    fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.redactor.replace(text, |part| [self.everywhere.find(part), self.nearby.find(part)].concat())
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
            return History::default();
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
        HistoryMask::new(self, [call]).around(&[call]).call(call)
    }

    /// Every session.
    pub(crate) fn whole(&self, history: &History) -> History {
        HistoryMask::new(self, &history.calls).history(history, |_| true)
    }
}
