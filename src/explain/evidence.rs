//! What a model is shown: the most pressing findings and the calls around them, as far as its budget goes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::prompt::{tokens_in, without_tags};
use crate::manifest::Manifest;
use crate::report::{Detail, Finding, InvolvedCall, RiskLevel};
use crate::trace::text::one_line;
use crate::trace::{History, Payload, ToolCall};

/// How many calls of its session are shown on each side of a finding's call.
const NEIGHBOURS: usize = 3;
const MAX_TEXT_CHARS: usize = 600;

/// All that there is to choose from.
pub(super) struct Material<'a> {
    /// The most pressing first, and already at the level of `detail`.
    pub findings: Vec<&'a Finding>,
    pub risk_level: RiskLevel,
    pub detail: Detail,
    pub history: &'a History,
    pub manifest: &'a Manifest,
}

/// What was chosen, which is also all that an answer may refer to.
pub(super) struct Evidence {
    pub json: String,
    pub finding_ids: Vec<String>,
    pub call_ids: BTreeSet<String>,
    /// The names that a note shows with or without a model.
    pub published: String,
}

/// The tokens that are left.
pub(super) struct Room(pub u32);

impl Room {
    /// Gives `part` back, and charges for it, if it fits.
    pub fn admit(&mut self, part: Value) -> Option<Value> {
        self.0 = self.0.checked_sub(tokens_in(&without_tags(&part.to_string())) + 1)?;
        Some(part)
    }
}

impl Evidence {
    /// Fills `tokens` with findings, then their calls, then what describes them, then neighbouring calls.
    ///
    /// `None` if not even one finding fits.
    pub fn select(material: &Material, tokens: u32) -> Option<Self> {
        let Material { findings, risk_level, detail, history, manifest } = material;
        let mut room = Room(tokens);
        let mut document = room.admit(json!({
            "risk_level": risk_level,
            "detail": detail,
            "execution_model": manifest.execution_model.as_deref().map(short),
            "tools": [], "resources": [], "findings": [], "calls": [],
        }))?;

        let (findings, shown): (Vec<_>, Vec<_>) =
            findings.iter().map_while(|&one| Some((one, room.admit(finding(one))?))).unzip();
        if findings.is_empty() {
            return None;
        }
        document["findings"] = shown.into();

        let cited: Vec<_> = findings.iter().flat_map(|finding| &finding.tool_calls_involved).collect();
        let witnesses: BTreeSet<_> = cited.iter().filter_map(|cited| position(history, cited)).collect();
        let mut calls: Vec<_> =
            witnesses.iter().filter_map(|&at| Some((at, room.admit(call(&history.calls[at], *detail))?))).collect();

        let tools: BTreeSet<_> = cited.iter().map(|cited| cited.tool_name.as_str()).collect();
        let resources: BTreeSet<_> = findings.iter().map(|finding| finding.affected_resource.as_str()).collect();
        document["tools"] = tools.iter().filter_map(|name| room.admit(tool(material, name))).collect();
        document["resources"] = resources.iter().filter_map(|name| room.admit(resource(manifest, name)?)).collect();

        let around = neighbours(history, &witnesses).into_iter();
        calls.extend(around.filter_map(|at| Some((at, room.admit(call(&history.calls[at], *detail))?))));
        calls.sort_by_key(|(at, _)| *at);
        let shown_ids = calls.iter().map(|(at, _)| history.calls[*at].id.to_string());
        let call_ids = cited.iter().map(|cited| cited.tool_call_id.clone()).chain(shown_ids).collect();
        document["calls"] = calls.into_iter().map(|(_, call)| call).collect();

        Some(Self {
            json: document.to_string(),
            finding_ids: findings.iter().map(|finding| finding.finding_id.clone()).collect(),
            call_ids,
            published: Vec::from_iter(tools.into_iter().chain(resources)).join(" "),
        })
    }
}

pub(super) fn finding(finding: &Finding) -> Value {
    json!({
        "finding_id": finding.finding_id,
        "kind": finding.kind,
        "related_kinds": finding.related_kinds,
        "severity": finding.severity,
        "evidence": finding.evidence,
        "affected_resource": finding.affected_resource,
        "tool_effects_were_guessed": finding.inferred,
        "summary": finding.summary,
        "tool_calls_involved": finding.tool_calls_involved,
        "further_mutations": finding.further_mutations,
        "safeguards": finding.safeguards,
        "serial_check": finding.serial_check,
        "usual_remedy": finding.recommendation,
    })
}

fn call(call: &ToolCall, detail: Detail) -> Value {
    let mut shown = json!({
        "tool_call_id": call.id,
        "session": call.session,
        "tool_name": call.tool,
        "timestamp": call.start.map(|time| time.to_rfc3339()),
    });
    match detail {
        Detail::Full => {
            shown["arguments"] = payload(&call.args);
            shown["result"] = payload(&call.result);
            shown["error"] = call.error.as_deref().map(short).into();
        }
        Detail::Metadata => shown["raised_an_error"] = call.error.is_some().into(),
    }
    shown
}

fn tool(material: &Material, name: &str) -> Value {
    json!({
        "name": name,
        "description": material.history.definitions.get(name).map(|definition| short(&definition.description)),
        "declared_operation": material.manifest.declared(name).map(|rule| rule.op()),
    })
}

fn resource(manifest: &Manifest, name: &str) -> Option<Value> {
    Some(json!({"name": name, "description": short(manifest.resource(name)?.description.as_ref()?)}))
}

/// A value as it is, or the start of its text if it is long.
fn payload(payload: &Payload) -> Value {
    let text = payload.value.to_string();
    if text.len() <= MAX_TEXT_CHARS { payload.value.clone() } else { short(&text).into() }
}

fn short(text: &str) -> String {
    one_line(text, MAX_TEXT_CHARS)
}

fn position(history: &History, cited: &InvolvedCall) -> Option<usize> {
    history.calls.iter().position(|call| *call.id == cited.tool_call_id && *call.trace_id == cited.trace_id)
}

/// The calls just before and after each witness in its session, the nearest first.
fn neighbours(history: &History, witnesses: &BTreeSet<usize>) -> Vec<usize> {
    let mut ranked = Vec::new();
    for &witness in witnesses {
        let in_session = |at: &usize| history.calls[*at].session == history.calls[witness].session;
        ranked.extend((0..witness).rev().filter(in_session).take(NEIGHBOURS).enumerate());
        ranked.extend((witness + 1..history.calls.len()).filter(in_session).take(NEIGHBOURS).enumerate());
    }
    ranked.sort_unstable();
    let mut seen = witnesses.clone();
    ranked.into_iter().map(|(_, at)| at).filter(|at| seen.insert(*at)).collect()
}
