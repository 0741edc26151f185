//! What a model is shown: the most pressing findings and the calls that they cite, as far as its budget goes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::background::{Background, resource};
use super::grounding::KnownFacts;
use super::prompt::{tokens_in, without_tags};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Detail, Finding, InvolvedCall, RiskLevel};
use crate::analysis::trace::text::one_line;

const MAX_TEXT_CHARS: usize = 600;

/// All that there is to choose from.
pub(super) struct PromptInput<'a> {
    /// The most pressing first, and already at the level of `detail`.
    pub findings: Vec<&'a Finding>,
    pub incident_title: Option<&'a str>,
    pub risk_level: RiskLevel,
    pub detail: Detail,
    pub background: &'a Background,
    pub manifest: &'a Manifest,
}

/// What an answer may say of one finding. A figure from another finding's record is no grounds.
pub(super) struct Allowed {
    pub call_ids: BTreeSet<String>,
    pub grounds: KnownFacts,
}

/// By the id of each finding that was shown.
pub(super) type Evidence = BTreeMap<String, Allowed>;

/// The tokens that are left.
pub(super) struct TokenBudget(pub u32);

impl TokenBudget {
    /// Gives `part` back, and charges for it, if it fits.
    pub fn admit(&mut self, part: Value) -> Option<Value> {
        self.0 = self.0.checked_sub(tokens_in(&without_tags(&part.to_string())) + 1)?;
        Some(part)
    }
}

impl PromptInput<'_> {
    /// Fills `tokens` with findings, then their calls, then what describes them. `None` if not even one finding fits.
    pub fn fit(&self, tokens: u32, instructions: &str) -> Option<(Value, Evidence)> {
        let mut budget = TokenBudget(tokens);
        let mut context = budget.admit(json!({
            "incident_title": self.incident_title.map(short),
            "risk_level": self.risk_level,
            "detail": self.detail,
            "execution_model": self.manifest.execution_model.as_deref().map(short),
            "tools": [], "resources": [], "findings": [], "calls": [],
        }))?;

        let (findings, shown_findings): (Vec<_>, Vec<_>) =
            self.findings.iter().map_while(|&one| Some((one, budget.admit(finding(one))?))).unzip();
        if findings.is_empty() {
            return None;
        }

        let cited: Vec<_> = findings.iter().flat_map(|finding| &finding.tool_calls_involved).collect();
        // At `metadata` the findings already say all that may be shown of their calls.
        let with_values = cited.iter().filter(|_| self.detail == Detail::Full);
        let known: BTreeMap<_, _> = with_values.filter_map(|it| Some((key(it), self.background.call(it)?))).collect();
        let calls: BTreeMap<_, _> =
            known.into_iter().filter_map(|(key, call)| Some((key, budget.admit(call.clone())?))).collect();

        let tools: BTreeSet<_> = cited.iter().map(|cited| cited.tool_name.as_str()).collect();
        let resources: BTreeSet<_> = findings.iter().map(|finding| finding.affected_resource.as_str()).collect();
        context["tools"] =
            tools.iter().filter_map(|name| budget.admit(self.background.tool(name, self.manifest))).collect();
        context["resources"] =
            resources.iter().filter_map(|name| budget.admit(resource(name, self.manifest)?)).collect();

        let mut evidence = Evidence::new();
        for (finding, shown) in findings.iter().zip(&shown_findings) {
            let own_calls = finding.tool_calls_involved.iter().filter_map(|cited| calls.get(&key(cited)));
            let own = json!({ "context": context, "finding": shown, "calls": Vec::from_iter(own_calls) });
            evidence.insert(finding.finding_id.clone(), allowed(finding, &own, instructions));
        }

        let mut calls = Vec::from_iter(calls.into_values());
        calls.sort_by_key(|call| call["timestamp"].to_string());
        let mut document = context;
        document["findings"] = shown_findings.into();
        document["calls"] = calls.into();
        Some((document, evidence))
    }
}

fn allowed(finding: &Finding, shown: &Value, instructions: &str) -> Allowed {
    let calls = &finding.tool_calls_involved;
    let names = calls.iter().map(|call| &call.tool_name).chain([&finding.affected_resource]);
    let rules_words = [
        &finding.summary,
        &finding.timeline_description,
        &finding.expected_behavior,
        &finding.observed_behavior,
        &finding.impact_assessment,
        &finding.recommendation,
    ];
    Allowed {
        call_ids: calls.iter().map(|call| call.tool_call_id.clone()).collect(),
        grounds: KnownFacts::new(shown, instructions).with_names(names).without_echoes_of(rules_words),
    }
}

fn key(cited: &InvolvedCall) -> (String, String) {
    (cited.trace_id.clone(), cited.tool_call_id.clone())
}

pub(super) fn finding(finding: &Finding) -> Value {
    // Not `arguments_summary`, which in a batch has other records.
    let step = |call: &InvolvedCall| {
        json!({
            "tool_call_id": call.tool_call_id,
            "trace_id": call.trace_id,
            "tool_name": call.tool_name,
            "timestamp": call.timestamp,
            "end_timestamp": call.end_timestamp,
            "session": call.session,
            "actor": call.actor,
            "operation": call.operation,
            "action": call.action,
            "at_fault": call.at_fault,
            "remark": call.remark,
        })
    };
    json!({
        "finding_id": finding.finding_id,
        "kind": finding.kind,
        "related_kinds": finding.related_kinds,
        "severity": finding.severity,
        "evidence": finding.evidence,
        "affected_resource": finding.affected_resource,
        "tool_effects_were_guessed": finding.inferred,
        "assumptions": finding.assumptions,
        "summary": finding.summary,
        "tool_calls_involved": finding.tool_calls_involved.iter().map(step).collect::<Value>(),
        "further_mutations": finding.further_mutations,
        "safeguards": finding.safeguards,
        "serial_check": finding.serial_check,
        "usual_remedy": finding.recommendation,
    })
}

pub(super) fn short(text: &str) -> String {
    one_line(text, MAX_TEXT_CHARS)
}
