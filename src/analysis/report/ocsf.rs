//! A finding as an OCSF Detection Finding, for a SIEM.

use serde_json::{Value, json};

use super::{Evidence, Finding, InvolvedCall, Report, Review, Severity};
use crate::analysis::trace::text::one_line;

const OCSF_VERSION: &str = "1.8.0";
const UPDATE: u8 = 2;

/// Splunk cuts an event at 10,000 bytes, which leaves it no longer JSON.
const MAX_EVENT_BYTES: usize = 9500;
const MAX_NAME_CHARS: usize = 256;

/// `uid` names this event, and must be the same on every retry. `incident` ties it to others.
pub(crate) fn event(report: &Report, finding: &Finding, uid: &str, incident: &str, link: Option<&str>) -> Value {
    let (severity_id, severity) = match finding.severity {
        Severity::Low => (2, "Low"),
        Severity::Medium => (3, "Medium"),
        Severity::High => (4, "High"),
    };
    let (confidence_id, confidence) = if finding.evidence == Evidence::Proven { (3, "High") } else { (2, "Medium") };
    let (review, is_dismissed) =
        (report.review_of(finding), finding.suppressed.is_some() || report.is_rejected(finding));
    let (status_id, status) = match review {
        _ if is_dismissed => (3, "Suppressed"),
        Some(_) => (2, "In Progress"),
        None => (1, "New"),
    };
    let (analytic_id, analytic) = if finding.model().is_some() { (4, "Learning (ML/DL)") } else { (1, "Rule") };
    let (summary, fix) = report.words_for(finding);
    let calls = &finding.tool_calls_involved;
    let times = || {
        calls.iter().flat_map(|call| [call.timestamp, call.end_timestamp]).flatten().map(|time| time.timestamp_millis())
    };
    let now = report.analysis_timestamp.timestamp_millis();

    let services: std::collections::BTreeSet<&String> = calls.iter().filter_map(|call| call.service.as_ref()).collect();
    let actors = services
        .into_iter()
        .map(|service| json!({"name": name(service), "type": "service", "role_id": 2, "role": "Actor"}));
    let target = json!({"uid": name(&finding.affected_resource), "role_id": 1, "role": "Target"});
    let mut event = without_nulls(json!({
        "category_uid": 2, "category_name": "Findings",
        "class_uid": 2004, "class_name": "Detection Finding",
        "activity_id": 1, "activity_name": "Create",
        "type_uid": 200_401, "type_name": "Detection Finding: Create",
        "time": now,
        "severity_id": severity_id, "severity": severity,
        "confidence_id": confidence_id, "confidence": confidence,
        "status_id": status_id, "status": status,
        "is_alert": finding.severity == Severity::High && !is_dismissed,
        "comment": review.map(Review::sentence),
        "message": finding.title(),
        "metadata": {
            "version": OCSF_VERSION,
            "uid": uid,
            "correlation_uid": incident,
            "product": {"name": "racemark", "vendor_name": "racemark", "version": report.detector_version},
        },
        "finding_info": {
            "uid": finding.finding_id,
            "title": finding.title(),
            "desc": summary,
            "types": ["Tool-call race"],
            "data_sources": report.coverage.sources,
            "created_time": now,
            "first_seen_time": times().min(),
            "last_seen_time": times().max(),
            "src_url": link,
            "analytic": {
                "type_id": analytic_id, "type": analytic,
                "uid": finding.kind, "name": finding.kind.label(), "version": report.detector_version,
            },
        },
        "evidences": calls.iter().map(evidence).collect::<Value>(),
        "resources": std::iter::once(target).chain(actors).collect::<Value>(),
        "remediation": {"desc": fix},
        "unmapped": {
            "fingerprint": finding.fingerprint,
            "evidence": finding.evidence,
            "relevance": finding.relevance,
            "race_type": finding.race_type,
            "related_kinds": finding.related_kinds,
            "inferred": finding.inferred,
            "found_by": finding.found_by,
            "explained_by": finding.explained_by,
            "decision": review.map(|review| review.decision),
        },
    }));
    if let Some(model) = &finding.model_explanation {
        let model = json!(model);
        if event.to_string().len() + model.to_string().len() <= MAX_EVENT_BYTES {
            event["unmapped"]["model_explanation"] = model;
        }
    }
    event
}

/// Makes a reviewed finding's event into the news of that review.
pub(crate) fn as_update(mut event: Value, review: &Review) -> Value {
    event["activity_id"] = UPDATE.into();
    event["activity_name"] = "Update".into();
    event["type_uid"] = 200_402.into();
    event["type_name"] = "Detection Finding: Update".into();
    event["time"] = review.decided_at.timestamp_millis().into();
    event["is_alert"] = false.into();
    event
}

pub(crate) fn is_update(event: &Value) -> bool {
    event["activity_id"] == UPDATE
}

/// Keys and their types are fixed, since a SIEM's index keeps the first type that it sees for each.
fn evidence(call: &InvolvedCall) -> Value {
    json!({
        "uid": call.tool_call_id,
        "api": {"operation": name(&call.tool_name), "service": call.service.as_ref().map(|it| json!({"name": name(it)}))},
        "data": {
            "trace_id": call.trace_id,
            "span_id": call.span_id,
            "session": name(&call.session),
            "operation": call.operation,
            "action": call.action,
            "start_ms": call.timestamp.map(|time| time.timestamp_millis()),
            "end_ms": call.end_timestamp.map(|time| time.timestamp_millis()),
        },
    })
}

fn name(text: &str) -> String {
    one_line(text, MAX_NAME_CHARS)
}

/// OCSF has no null: what is unknown is left out.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key, without_nulls(field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        scalar => scalar,
    }
}
