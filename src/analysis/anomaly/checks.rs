//! What can be seen to be wrong in one session, with no model and no other session.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jsonschema::Validator;
use jsonschema::error::{ValidationError, ValidationErrorKind};
use serde::Serialize;
use serde_json::Value;

use super::kind::AnomalyKind;
use crate::analysis::meaning::{Access, Op, Outcome, error_message};
use crate::analysis::redact::has_pseudonym;
use crate::analysis::report::Severity;
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{History, ToolCall};

/// Twice is a retry, or a check.
const PATTERN: usize = 3;
const MAX_DETAIL_CHARS: usize = 300;

/// A call, with what it is known to have done.
#[derive(Clone, Copy)]
pub(super) struct SessionCall<'a> {
    pub call: &'a ToolCall,
    pub op: Op,
    pub outcome: Outcome,
    pub accesses: &'a [Access<'a>],
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Anomaly {
    pub(crate) kind: AnomalyKind,
    pub(crate) severity: Severity,
    /// The calls show harm, and not only a risk of it.
    pub(crate) is_proven: bool,
    pub(crate) tool: String,
    pub(crate) detail: String,
    /// Its call's place in the session.
    #[serde(skip)]
    pub(super) place: usize,
}

impl Anomaly {
    pub(super) fn at(steps: &[SessionCall], place: usize, kind: AnomalyKind, severity: Severity, detail: &str) -> Self {
        let tool = one_line(&steps[place].call.tool, MAX_DETAIL_CHARS);
        Self { kind, severity, is_proven: false, tool, detail: one_line(detail, MAX_DETAIL_CHARS), place }
    }
}

impl SessionCall<'_> {
    /// A transcript that stops in the middle of a call does not show that the call failed.
    fn failed(&self) -> bool {
        self.outcome != Outcome::Ok && !self.call.is_paused() && !(self.call.never_ended && self.call.untimed)
    }

    pub fn error(&self) -> Option<String> {
        self.failed().then(|| error_message(self.call).unwrap_or_else(|| "no answer, or an error with no text".into()))
    }
}

/// The schemas with which the tools were offered to the model.
pub(super) struct Schemas<'a>(BTreeMap<&'a str, Validator>);

impl<'a> Schemas<'a> {
    pub fn of(history: &'a History) -> Self {
        let compile = |schema: &str| jsonschema::validator_for(&serde_json::from_str(schema).ok()?).ok();
        let schemas = history.definitions.iter();
        Self(
            schemas.filter_map(|(tool, definition)| Some((&**tool, compile(definition.schema.as_deref()?)?))).collect(),
        )
    }

    fn schema_violation(&self, call: &ToolCall) -> Option<String> {
        let validator = self.0.get(&*call.tool).filter(|_| call.args.value().is_object() && !call.args.cut)?;
        let error = validator.iter_errors(call.args.value()).find(is_the_agents_doing)?;
        Some(format!("arguments{}: {}", error.instance_path(), error.masked()))
    }
}

/// Frameworks add arguments and fill in nulls, tracers turn values into text, and redaction replaces them.
fn is_the_agents_doing(error: &ValidationError) -> bool {
    let is_altered = match error.instance().as_ref() {
        Value::Null => true,
        Value::String(text) => has_pseudonym(text) || serde_json::from_str::<Value>(&text.to_lowercase()).is_ok(),
        _ => false,
    };
    !is_altered && !matches!(error.kind(), ValidationErrorKind::AdditionalProperties { .. })
}

pub(super) fn check(steps: &[SessionCall], schemas: &Schemas) -> Vec<Anomaly> {
    let invalid = steps.iter().enumerate().filter_map(|(place, step)| {
        Some(Anomaly::at(
            steps,
            place,
            AnomalyKind::InvalidArguments,
            Severity::Medium,
            &schemas.schema_violation(step.call)?,
        ))
    });
    invalid.chain(failed_updates(steps)).chain(error_runs(steps)).chain(repeats(steps)).collect()
}

/// It is LOW if the same tool worked later, since the agent then probably recovered.
fn failed_updates(steps: &[SessionCall]) -> Vec<Anomaly> {
    let successes = steps.iter().enumerate().filter(|(_, step)| step.outcome == Outcome::Ok);
    let last_success: HashMap<&str, usize> = successes.map(|(place, step)| (&*step.call.tool, place)).collect();
    let anomaly = |(place, step): (usize, &SessionCall)| {
        let recovered = last_success.get(&*step.call.tool).is_some_and(|success| *success > place);
        let severity = if recovered { Severity::Low } else { Severity::Medium };
        Some(Anomaly::at(steps, place, AnomalyKind::FailedUpdate, severity, &step.error()?))
    };
    steps.iter().enumerate().filter(|(_, step)| step.op.mutates()).filter_map(anomaly).collect()
}

/// A call with no effect, such as thinking aloud, does not end a run.
fn error_runs(steps: &[SessionCall]) -> Vec<Anomaly> {
    let acts: Vec<_> = steps.iter().enumerate().filter(|(_, step)| step.op != Op::None || step.failed()).collect();
    let runs = acts.chunk_by(|a, b| a.1.failed() == b.1.failed()).filter(|run| run.len() >= PATTERN);
    let anomaly = |&(place, last): &(usize, &SessionCall)| {
        Some(Anomaly::at(steps, place, AnomalyKind::ErrorRun, Severity::Medium, &last.error()?))
    };
    runs.filter_map(|run| anomaly(run.last()?)).collect()
}

/// Asking again is no fault if the answer changes, or if the agent has changed something since.
fn repeats(steps: &[SessionCall]) -> Vec<Anomaly> {
    let (mut times, mut anomalies) = (HashMap::default(), Vec::new());
    for (place, step @ SessionCall { call, .. }) in
        steps.iter().enumerate().filter(|(_, step)| !step.call.args.is_absent())
    {
        let same_call = (&call.tool, call.args.value(), call.result.value(), &call.error);
        let count = times.get(&same_call).unwrap_or(&0) + 1;
        if step.op.mutates() && step.outcome == Outcome::Ok {
            times = HashMap::default();
        }
        times.insert(same_call, count);
        if count == PATTERN {
            let detail = step.error().unwrap_or_else(|| "the same arguments gave the same result".into());
            anomalies.push(Anomaly::at(steps, place, AnomalyKind::RepeatedCalls, Severity::Low, &detail));
        }
    }
    anomalies
}
