//! A span for each call, by OpenTelemetry's conventions for tools, so that racemark can read it back.

use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry::trace::{Span, SpanKind, Status, Tracer};
use opentelemetry_sdk::trace::SdkTracer;
use serde_json::Value;

use super::Actions;
use crate::analysis::trace::{Time, ToolCall};
use crate::telemetry::context_of;

/// The exporter queues spans by their number, whatever their size.
const MAX_PAYLOAD_BYTES: usize = 32 << 10;

/// Returns the id of the span's trace, which is the client's if `meta` names one.
pub(super) fn emit(tracer: &SdkTracer, call: &ToolCall, meta: &Value, actions: &Actions) -> String {
    let payload = |value: &Value| {
        let mut json = value.to_string();
        json.truncate(json.floor_char_boundary(MAX_PAYLOAD_BYTES));
        json
    };
    let mut attributes = vec![
        KeyValue::new("mcp.method.name", "tools/call"),
        KeyValue::new("gen_ai.operation.name", "execute_tool"),
        KeyValue::new("gen_ai.tool.name", call.tool.to_string()),
        KeyValue::new("gen_ai.conversation.id", call.session.to_string()),
        KeyValue::new("gen_ai.tool.call.arguments", payload(call.args.value())),
    ];
    attributes.extend(
        (!call.result.is_absent()).then(|| KeyValue::new("gen_ai.tool.call.result", payload(call.result.value()))),
    );
    attributes.extend(actions.refusal.as_ref().map(|it| KeyValue::new("racemark.gate.refusal", it.reason.name())));
    attributes.extend(actions.unchecked.map(|why| KeyValue::new("racemark.gate.unchecked", why.name())));

    let time = |nanos| SystemTime::from(Time(nanos).to_utc());
    let mut span = tracer
        .span_builder(format!("tools/call {}", call.tool))
        .with_kind(SpanKind::Server)
        .with_start_time(time(call.during.start))
        .with_attributes(attributes)
        .start_with_context(tracer, &context_of(meta["traceparent"].as_str().map(str::to_owned)));
    if let Some(error) = &call.error {
        span.set_status(Status::error(error[..error.floor_char_boundary(MAX_PAYLOAD_BYTES)].to_owned()));
    }
    span.end_with_timestamp(time(call.during.end));
    span.span_context().trace_id().to_string()
}
