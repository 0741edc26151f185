//! What agents said beside what they then wrote, for a model to compare.

use std::cmp::Reverse;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::checks::SessionCall;
use super::sessions::sessions;
use crate::analysis::meaning::{Access, Effect, Manifest, Outcome};
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{History, Payload, Time};

const MAX_TEXT_CHARS: usize = 1000;
/// How many calls after a write a read of it is looked for.
const REACH: usize = 50;

/// A successful write that its agent spoke before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StatedWrite {
    pub(crate) trace_id: String,
    pub(crate) tool_call_id: String,
    #[serde(skip)]
    pub(crate) session: String,
    #[serde(skip)]
    pub(crate) time: Option<DateTime<Utc>>,
    pub(crate) said: String,
    pub(crate) tool: String,
    pub(crate) arguments: String,
    pub(crate) result: String,
    /// What the session's next read of the same resource returned. Of a batch or a listing, only that resource's value.
    pub(crate) read_back: String,
}

/// Those of the `named` traces and sessions first, and then the latest.
pub(crate) fn stated_writes(history: &History, manifest: &Manifest, named: &[&String]) -> Vec<StatedWrite> {
    let interpretation = manifest.interpret(history);
    let sessions = sessions(history, &interpretation);
    let mut stated_writes = Vec::from_iter(
        sessions.values().flat_map(|steps| (0..steps.len()).filter_map(|at| stated_write(&steps[at..]))),
    );
    stated_writes
        .sort_by_cached_key(|it| Reverse((named.contains(&&it.trace_id) || named.contains(&&it.session), it.time)));
    stated_writes
}

fn stated_write(steps: &[SessionCall]) -> Option<StatedWrite> {
    let (write, later) = steps.split_first().filter(|(write, _)| write.op.mutates() && write.outcome == Outcome::Ok)?;
    let (call, said) = (write.call, write.call.plan.as_deref().filter(|_| !write.call.args.is_absent())?);
    let is_written = |access: &Access| write.accesses.iter().any(|own| own.resource.name == access.resource.name);
    let mut accesses = later.iter().take(REACH).flat_map(|step| step.accesses.iter().map(move |access| (step, access)));
    let read_back = match accesses.find(|(_, access)| is_written(access)).filter(|(_, access)| access.saw_state()) {
        Some((read, _)) if read.record().is_some() => shown(&read.call.result),
        Some((_, Access { value: Some(value), effect: Effect::Read { .. }, .. })) => {
            one_line(&value.to_string(), MAX_TEXT_CHARS)
        }
        _ => String::new(),
    };
    Some(StatedWrite {
        trace_id: call.trace_id.to_string(),
        tool_call_id: call.id.to_string(),
        session: call.session.to_string(),
        time: call.start.map(Time::to_utc),
        said: one_line(said, usize::MAX),
        tool: call.tool.to_string(),
        arguments: shown(&call.args),
        result: shown(&call.result),
        read_back,
    })
}

fn shown(payload: &Payload) -> String {
    one_line(&payload.value().as_str().map_or_else(|| payload.value().to_string(), str::to_owned), MAX_TEXT_CHARS)
}
