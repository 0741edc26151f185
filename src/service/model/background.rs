//! What a model is told besides the report. It is taken from the history at once, so that the asking can come later.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::evidence::{TokenBudget, short};
use crate::analysis::anomaly::{CitedCall, cited_calls};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Finding, InvolvedCall, Question, RiskLevel};
use crate::analysis::trace::{History, Payload};

const MAX_PAYLOAD_BYTES: usize = 600;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Background {
    /// By tool.
    descriptions: BTreeMap<String, String>,
    /// Those that the findings cite and that are about one record, by trace and then by id.
    calls: BTreeMap<String, BTreeMap<String, Value>>,
}

impl Background {
    /// `history` must be redacted already.
    pub(super) fn new<'f>(findings: impl Iterator<Item = &'f Finding>, history: &History, manifest: &Manifest) -> Self {
        let described = history.definitions.iter().filter(|(_, definition)| !definition.description.is_empty());
        let descriptions = described.map(|(tool, it)| (tool.to_string(), short(&it.description))).collect();
        let mut background = Self { descriptions, calls: BTreeMap::new() };
        let cited = Vec::from_iter(findings.flat_map(|finding| &finding.tool_calls_involved));
        if cited.is_empty() {
            return background;
        }
        for ((trace_id, id), cited) in cited_calls(history, manifest, &cited) {
            if cited.is_about_one_record {
                background.calls.entry(trace_id).or_default().insert(id, call(&cited));
            }
        }
        background
    }

    pub(super) fn call(&self, cited: &InvolvedCall) -> Option<&Value> {
        self.calls.get(&cited.trace_id)?.get(&cited.tool_call_id)
    }

    pub(super) fn tool(&self, name: &str, manifest: &Manifest) -> Value {
        let declared_operation = manifest.declared(name).map(|rule| rule.op());
        json!({ "name": name, "description": self.descriptions.get(name), "declared_operation": declared_operation })
    }

    /// The race prompt's evidence without its crossings, with descriptions of at most `tokens`.
    pub(super) fn detect_context(
        &self,
        questions: &[Question],
        risk_level: RiskLevel,
        manifest: &Manifest,
        tokens: u32,
    ) -> Value {
        let mut budget = TokenBudget(tokens);
        let names: BTreeSet<&str> = questions.iter().flat_map(|it| &it.calls).map(|call| call.tool.as_str()).collect();
        let is_known = |name: &&str| self.descriptions.contains_key(*name) || manifest.declared(name).is_some();
        let tools = names.into_iter().filter(is_known).filter_map(|name| budget.admit(self.tool(name, manifest)));
        let tools: Value = tools.collect();
        let resources = manifest.resources.keys().filter_map(|name| budget.admit(resource(name, manifest)?));
        json!({
            "risk_level": risk_level,
            "tools": tools,
            "resources": resources.collect::<Value>(),
            "execution_model": manifest.execution_model.as_deref().map(short),
        })
    }
}

pub(super) fn resource(name: &str, manifest: &Manifest) -> Option<Value> {
    Some(json!({ "name": name, "description": short(manifest.resource(name)?.description.as_ref()?) }))
}

fn call(CitedCall { words, call, .. }: &CitedCall) -> Value {
    json!({
        "tool_call_id": call.id,
        "tool_name": call.tool,
        "timestamp": call.start.map(|time| time.to_rfc3339()),
        "agent_said": words.as_deref().map(short),
        "arguments": payload(&call.args),
        "result": payload(&call.result),
        "error": call.error.as_deref().map(short),
    })
}

/// A value as it is, or the start of its text if it is long.
fn payload(payload: &Payload) -> Value {
    let text = payload.value().to_string();
    if text.len() <= MAX_PAYLOAD_BYTES { payload.value().clone() } else { short(&text).into() }
}
