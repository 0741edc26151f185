//! Keeps what a model is shown to the record in question. The calls around one are often about other people.

use std::collections::BTreeMap;

use super::checks::SessionCall;
use super::sessions::sessions;
use crate::analysis::meaning::{Effect, Manifest, Resource};
use crate::analysis::report::InvolvedCall;
use crate::analysis::trace::text::has_name;
use crate::analysis::trace::{History, ToolCall};

/// A call that a finding cites, and how much of it is about that finding's record.
pub(crate) struct CitedCall {
    /// A batch or a listing has other records in its arguments and its result.
    pub(crate) is_about_one_record: bool,
    /// What its agent said before it, unless that was about something else.
    pub(crate) words: Option<String>,
    pub(crate) call: ToolCall,
}

/// By the ids of the trace and of the call.
pub(crate) type CitedCalls = BTreeMap<(String, String), CitedCall>;

pub(crate) fn cited_calls(history: &History, manifest: &Manifest, cited: &[&InvolvedCall]) -> CitedCalls {
    let interpretation = manifest.interpret(history);
    let mut calls = CitedCalls::new();
    for steps in sessions(history, &interpretation).values() {
        for (place, step @ SessionCall { call, .. }) in steps.iter().enumerate() {
            if cited.iter().any(|it| it.tool_call_id == *call.id && it.trace_id == *call.trace_id) {
                let cited = CitedCall {
                    is_about_one_record: step.record().is_some(),
                    words: words_on_record(steps, place).map(str::to_owned),
                    call: (*call).clone(),
                };
                calls.insert((call.trace_id.to_string(), call.id.to_string()), cited);
            }
        }
    }
    calls
}

impl<'a> SessionCall<'a> {
    /// The record that it is about, if there is exactly one.
    pub fn record(&self) -> Option<&'a Resource> {
        let first = &self.accesses.first()?.resource;
        let is_alone = self.accesses.iter().all(|access| {
            let is_listing = access.resource.is_wildcard || matches!(access.effect, Effect::List { .. });
            !is_listing && access.resource.name == first.name
        });
        is_alone.then_some(first)
    }

    pub fn is_about(&self, record: &Resource) -> bool {
        self.record().is_some_and(|own| own.name == record.name)
    }
}

/// What the agent last said before a call, if it said so of that call's record and named no other.
pub(super) fn words_on_record<'a>(steps: &[SessionCall<'a>], place: usize) -> Option<&'a str> {
    let step = steps[place];
    let (words, record) = (step.call.plan.as_deref()?, step.record()?);
    // Words are carried forward until the agent speaks again. They were about the call that came straight after.
    let first_after = steps[..=place].iter().rev().take_while(|it| it.call.plan == step.call.plan).last()?;
    let mut keys = steps.iter().flat_map(|it| it.accesses).flat_map(|access| &access.resource.keys);
    let names_another = keys.any(|key| !record.keys.contains(key) && has_name(words, key));
    (first_after.is_about(record) && !names_another).then_some(words)
}
