//! A tool call in flight, in the form that the manifest and the detector read.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use chrono::Utc;
use serde_json::Value;
use serde_json::value::RawValue;

use super::message::{Params, Reply};
use crate::analysis::trace::{Interval, Moment, Name, Origin, Payload, Time, ToolCall};

/// The time of day, so that a laptop's sleep ages a read. It never repeats or runs backwards.
pub(super) fn now() -> i64 {
    static LATEST: AtomicI64 = AtomicI64::new(0);
    LATEST.fetch_max(Utc::now().timestamp_nanos_opt().unwrap_or_default(), Ordering::Relaxed);
    LATEST.fetch_add(1, Ordering::Relaxed)
}

/// Whether `moment` was at most `window` ago.
pub(super) fn is_within(moment: i64, window: Duration) -> bool {
    u128::try_from(now() - moment).unwrap_or(0) <= window.as_nanos()
}

pub(super) struct Call {
    pub record: ToolCall,
    pub raw_arguments: Option<Box<RawValue>>,
    pub meta: Value,
    /// Set if the client asked for it to be run as a task.
    task: Option<Value>,
}

/// Enough of a call to make it again.
pub(super) struct ReadRequest {
    pub tool: Name,
    pub arguments: Option<Box<RawValue>>,
    pub task: Option<Value>,
    /// More than a guess says that it changes nothing, so the gate may make it.
    pub is_repeatable: bool,
}

impl Call {
    pub fn new(params: Params, session: &Name, issued: Moment, origin: &Arc<Origin>) -> Self {
        let mut record = ToolCall {
            id: format!("call-{}", issued.nanos).into(),
            trace_id: session.clone(),
            session: session.clone(),
            origin: origin.clone(),
            tool: params.tool.into(),
            args: Payload::of(&params.arguments),
            decided: issued,
            turns_taken: issued.turn,
            ..ToolCall::default()
        };
        set_times(&mut record, issued.nanos, issued.nanos);
        Self { record, raw_arguments: params.raw_arguments, meta: params.meta, task: params.task }
    }

    /// A read that the gate makes for this call.
    pub fn probe(&self, read: &ReadRequest) -> Self {
        let arguments = read.arguments.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok());
        let args = Payload::of(&arguments.unwrap_or_default());
        let record = ToolCall { tool: read.tool.clone(), args, ..outline(&self.record) };
        Self { record, raw_arguments: read.arguments.clone(), meta: self.meta.clone(), task: read.task.clone() }
    }

    pub fn read_request(&self, is_repeatable: bool) -> ReadRequest {
        ReadRequest {
            tool: self.record.tool.clone(),
            arguments: self.raw_arguments.clone(),
            task: self.task.clone(),
            is_repeatable,
        }
    }

    /// Takes the end of a call that was sent at `sent`.
    pub fn finish(&mut self, sent: i64, reply: Reply) {
        set_times(&mut self.record, sent, now());
        match reply {
            Reply::Result(value) => self.record.result = Payload::of(&value),
            Reply::Error(text) => self.record.error = Some(text.into()),
            Reply::NeedsInput | Reply::Task(_) => self.record.error = Some("the server has not run it yet".into()),
        }
    }
}

pub(super) fn set_times(call: &mut ToolCall, start: i64, end: i64) {
    (call.start, call.end, call.during) = (Some(Time(start)), Some(Time(end)), Interval { start, end });
}

/// Who called what and when, without the arguments and the result, which may be large.
pub(super) fn outline(call: &ToolCall) -> ToolCall {
    let ToolCall { id, trace_id, session, origin, tool, .. } = call;
    let &ToolCall { start, end, during, decided, turns_taken, .. } = call;
    ToolCall {
        id: id.clone(),
        trace_id: trace_id.clone(),
        session: session.clone(),
        origin: origin.clone(),
        tool: tool.clone(),
        start,
        end,
        during,
        decided,
        turns_taken,
        ..ToolCall::default()
    }
}
