//! The calls behind each finding, which are kept because trace stores drop them within weeks.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;

use serde_json::{Value, json};

use super::Report;
use crate::analysis::trace::{History, PlainCall, ToolCall};

const MAX_ENCLOSING_CALLS: usize = 8;

/// Calls in the plain format, by the id of their finding.
pub(crate) type KeptCalls = BTreeMap<String, Vec<Value>>;

/// Each finding's calls, with the calls that enclose them and so tell sub-agents apart.
pub(crate) fn kept_calls(report: &Report, history: &History) -> KeptCalls {
    let calls: HashMap<_, _> = history.calls.iter().map(|call| ((&*call.trace_id, &*call.id), call)).collect();
    let by_finding = report.findings.iter().map(|finding| {
        let ids = finding.tool_calls_involved.iter().map(|call| (&*call.trace_id, &*call.tool_call_id));
        let parent = |call: &&ToolCall| calls.get(&(&*call.trace_id, call.parent.as_deref()?)).copied();
        let lineages = ids.flat_map(|id| successors(calls.get(&id).copied(), parent).take(MAX_ENCLOSING_CALLS + 1));
        // The lines of one turn are read back as the order in which its calls were issued.
        let in_order: BTreeMap<_, _> =
            lineages.map(|call| ((call.turn(), call.position, &call.trace_id, &call.id), call)).collect();
        (finding.finding_id.clone(), in_order.into_values().map(|call| json!(PlainCall::from(call))).collect())
    });
    by_finding.collect()
}
