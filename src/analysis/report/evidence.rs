//! The calls behind a report's findings, which are kept because trace stores drop them within weeks.

use std::collections::BTreeMap;
use std::iter::successors;

use foldhash::HashMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::{Finding, InvolvedCall, Report};
use crate::analysis::trace::{History, PlainCall, ToolCall};

const MAX_ENCLOSING_CALLS: usize = 8;

/// Calls in the plain format, each once, however many findings cite it.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Stored")]
pub(crate) struct KeptCalls {
    /// The lines of one turn are read back as the order in which its calls were issued.
    calls: Vec<Value>,
    /// By trace and id.
    places: HashMap<(String, String), usize>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    List(Vec<Value>),
    /// As release 0.1.0 stored them.
    ByFinding(BTreeMap<String, Vec<Value>>),
}

impl From<Stored> for KeptCalls {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::List(calls) => Self::from_iter(calls),
            Stored::ByFinding(calls) => calls.into_values().flatten().collect(),
        }
    }
}

impl FromIterator<Value> for KeptCalls {
    fn from_iter<Calls: IntoIterator<Item = Value>>(calls: Calls) -> Self {
        let mut kept = Self::default();
        for call in calls {
            let key = (text(&call["trace_id"]), text(&call["id"]));
            if *kept.places.entry(key).or_insert(kept.calls.len()) == kept.calls.len() {
                kept.calls.push(call);
            }
        }
        kept
    }
}

impl Serialize for KeptCalls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.calls.serialize(serializer)
    }
}

impl KeptCalls {
    /// The calls that the findings cite, with those that enclose them and so tell sub-agents apart.
    pub(crate) fn of(report: &Report, history: &History) -> Self {
        let calls: HashMap<_, _> = history.calls.iter().map(|call| ((&*call.trace_id, &*call.id), call)).collect();
        let parent = |call: &&ToolCall| calls.get(&(&*call.trace_id, call.parent.as_deref()?)).copied();
        let lineage = |id| successors(calls.get(&id).copied(), parent).take(MAX_ENCLOSING_CALLS + 1);
        let cited = report.cited_calls().flat_map(lineage);
        let in_order: BTreeMap<_, _> =
            cited.map(|call| ((call.turn(), call.position, &call.trace_id, &call.id), call)).collect();
        in_order.into_values().map(|call| json!(PlainCall::from(call))).collect()
    }

    /// Adds calls that are in the plain format already.
    #[must_use]
    pub(crate) fn with(self, more: Vec<Value>) -> Self {
        self.calls.into_iter().chain(more).collect()
    }

    pub(crate) fn all(&self) -> &[Value] {
        &self.calls
    }

    pub(crate) fn get(&self, cited: &InvolvedCall) -> Option<&Value> {
        self.place(&cited.trace_id, &cited.tool_call_id).map(|place| &self.calls[place])
    }

    /// Where in [`Self::all`] a finding's calls are, with those that enclose them, in order.
    pub(crate) fn places_of(&self, finding: &Finding) -> Vec<usize> {
        let mut places = Vec::new();
        for InvolvedCall { trace_id, tool_call_id, .. } in &finding.tool_calls_involved {
            let parent = |&place: &usize| self.place(trace_id, self.calls[place]["parent"].as_str()?);
            places.extend(successors(self.place(trace_id, tool_call_id), parent).take(MAX_ENCLOSING_CALLS + 1));
        }
        places.sort_unstable();
        places.dedup();
        places
    }

    pub(crate) fn by_finding(&self, report: &Report) -> BTreeMap<String, Vec<&Value>> {
        let calls = |finding| self.places_of(finding).into_iter().map(|place| &self.calls[place]).collect();
        report.findings.iter().map(|finding| (finding.finding_id.clone(), calls(finding))).collect()
    }

    fn place(&self, trace_id: &str, id: &str) -> Option<usize> {
        self.places.get(&(trace_id.to_owned(), id.to_owned())).copied()
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
