//! Puts a detection into words, which is also where its text is redacted.

use std::collections::BTreeSet;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::formatter::{Formatter, clock_time, count, signed};
use super::hit::{Hit, WitnessStep};
use super::intent::{Amount, intent};
use super::rule::GatePrevents;
use super::{Detection, Finding, InvolvedCall, Kind, Operation, Relevance, Safeguard, Safeguards, repair, serial};
use crate::analysis::meaning::{Access, CanonicalValue, Effect};
use crate::analysis::redact::Mask;
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{Time, ToolCall};

const MAX_ARGUMENT_CHARS: usize = 200;
const MAX_ASSUMPTION_CHARS: usize = 300;
const GATE_ADVICE: &str = "For MCP tools, racemark gate prevents this with no code change.";

pub(crate) fn describe(detection: &Detection, relevance: Relevance, mask: Box<dyn Mask>) -> Finding {
    let (best, further_mutations) = (detection.hit, detection.further_mutations());
    let resource = best.timeline.resource;
    // An outside change gives only a whole name, values and all.
    let by_agents = best.steps.iter().map(|step| step.access).filter(|access| !access.is_outside_change());
    let by_agent = by_agents.min_by_key(|access| access.resource.name != resource.name);
    let formatter = Formatter::new(best, mask);
    let raw_pattern = by_agent.map_or("*", |access| &access.resource.pattern.text);
    let mut wording = (best.wording)(&formatter);
    let mut summary = wording.observed.clone();
    let intent = (best.kind == Kind::LostUpdate).then(|| intent(best)).flatten();
    let figure = intent.iter().flatten().find_map(|intent| match (intent.change?, &intent.expected) {
        (change, Amount::Number(expected)) => Some((change, *expected, intent.has_more_writes)),
        _ => None,
    });
    if let Some((write, (change, expected, has_more_writes))) = best.outdated_write.zip(figure) {
        let field = formatter.field(write);
        wording.impact = if has_more_writes {
            format!(
                "If each write meant a change from what it had read, {field} should be {expected} after the last one seen."
            )
        } else {
            format!("If it meant a change of {}, {field} should be {expected}.", signed(change))
        };
        summary = format!("{summary} {}", wording.impact);
    }
    if further_mutations > 0 {
        summary = format!("{summary} It is tangled with {}.", count(further_mutations, "more write"));
    }
    let (known_by, fingerprint) = fingerprint(best.kind, best.culprits(), raw_pattern, &*formatter.mask);
    let names = best
        .culprits()
        .map(|Access { call, .. }| [&call.session, &call.trace_id].map(|name| formatter.mask.name(name)));
    let names: Vec<_> = names.collect();
    let calls = best.culprits().zip(&names).flat_map(|(access, [session, trace])| [&**session, trace, &access.call.id]);
    let mut finding = Finding {
        // The calls settle which resource it is. With its name in the hash, a guess at that name could be confirmed.
        finding_id: digest([best.kind.name(), &known_by].into_iter().chain(calls), 8),
        fingerprint,
        kind: best.kind,
        related_kinds: detection.related_kinds(),
        race_type: best.race_type,
        severity: detection.severity(),
        evidence: detection.evidence(),
        relevance,
        affected_resource: formatter.mask.text(&resource.name).into_owned(),
        resource_pattern: formatter.mask.name(raw_pattern).into_owned(),
        inferred: best.steps.iter().any(|step| step.access.rule.is_inferred()),
        assumptions: assumptions(best, &formatter),
        summary,
        tool_calls_involved: best.steps.iter().map(|step| involved_call(step, &formatter)).collect(),
        further_mutations,
        wider_witness: Vec::new(),
        timeline_description: best
            .steps
            .iter()
            .map(|step| narrate(step.access, &formatter))
            .collect::<Vec<_>>()
            .join(" "),
        expected_behavior: wording.expected,
        observed_behavior: wording.observed,
        impact_assessment: wording.impact,
        recommendation: if gate_prevents(best) { format!("{} {GATE_ADVICE}", wording.fix) } else { wording.fix },
        safeguards: safeguards(best),
        serial_check: serial::check(best, figure.map(|(_, expected, _)| expected), &formatter),
        repair: match &intent {
            Some(intent) => Some(repair::of_lost_change(best, intent, &formatter)),
            None => repair::of_duplicate(detection, &formatter),
        },
        code_location: best.culprits().filter_map(|access| code_location(access.call, &*formatter.mask)).last(),
        suppressed: None,
        found_by: Finding::RULES.to_owned(),
        explained_by: Finding::DETECTOR.to_owned(),
        model_explanation: None,
    };
    // The rules do sums with numbers, and a sum would give a private one away.
    if best.steps.iter().any(|step| formatter.hides_number_of(step.access)) {
        finding.reword_without_values();
    }
    let wider = detection.wider_witness();
    if !wider.is_empty() {
        let formatter = formatter.naming(&wider, best.timeline.context.history);
        finding.wider_witness = wider.iter().map(|step| involved_call(step, &formatter)).collect();
    }
    finding
}

/// The pattern that a fault of these calls is known by, and its fingerprint. `pattern` is that of their resource.
pub(super) fn fingerprint<'a>(
    kind: Kind,
    culprits: impl Iterator<Item = &'a Access<'a>>,
    pattern: &str,
    mask: &dyn Mask,
) -> (String, String) {
    let by_agents = Vec::from_iter(culprits.filter(|access| !access.is_outside_change()));
    // Other tools in the window help to guess a resource's name. They must not change what a finding is known by.
    let by_tool = by_agents.iter().min_by_key(|access| &access.call.tool);
    let known_by = mask.name(by_tool.and_then(|access| access.rule.own_pattern.as_deref()).unwrap_or(pattern));
    let tools = BTreeSet::from_iter(by_agents.iter().map(|access| &*access.call.tool));
    let fingerprint = digest([kind.name(), &*known_by].into_iter().chain(tools), 4);
    (known_by.into_owned(), fingerprint)
}

/// Such as `shop/tools.py:88 (update_customer)`, from OpenTelemetry's `code` attributes, under their new or old names.
fn code_location(call: &ToolCall, mask: &dyn Mask) -> Option<String> {
    let attributes = call.attributes.as_ref()?.peek();
    let text = |names: [&str; 2]| {
        names.iter().find_map(|name| attributes.get(name)).map(|value| CanonicalValue::from(value).to_string())
    };
    let line = text(["code.line.number", "code.lineno"]).map(|line| format!(":{line}")).unwrap_or_default();
    let location = match (text(["code.file.path", "code.filepath"]), text(["code.function.name", "code.function"])) {
        (Some(file), Some(function)) => format!("{file}{line} ({function})"),
        (Some(file), None) => file + &line,
        (None, function) => function?,
    };
    Some(one_line(&mask.text(&location), MAX_ASSUMPTION_CHARS))
}

fn assumptions(hit: &Hit, formatter: &Formatter) -> Vec<String> {
    let mut all = Vec::new();
    for access in hit.steps.iter().map(|step| step.access).filter(|access| !access.is_outside_change()) {
        let sentence = format!("{} {} ({})", access.operation(), access.meaning(), access.rule.source());
        let sentence = one_line(&formatter.mask.name(&sentence), MAX_ASSUMPTION_CHARS);
        if !all.contains(&sentence) {
            all.push(sentence);
        }
    }
    all
}

fn gate_prevents(hit: &Hit) -> bool {
    match hit.kind.rule().gate_prevents {
        GatePrevents::Never => false,
        GatePrevents::ByLocking => hit.culprits().any(|access| !access.rule.atomic && !access.rule.commutative),
        GatePrevents::Always => true,
    }
}

pub(crate) fn digest<'a>(parts: impl Iterator<Item = &'a str>, bytes: usize) -> String {
    let hash = parts.fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0])).finalize();
    hex::encode(&hash[..bytes])
}

fn narrate(access: &Access, formatter: &Formatter) -> String {
    let opening = match access.call.start {
        Some(start) => format!("At {} {}", clock_time(start.to_utc()), formatter.who(access)),
        None => formatter.subject(access),
    };
    let called =
        if access.is_outside_change() { String::new() } else { format!(" called {} and", formatter.tool(access)) };
    format!("{opening}{called} {}.", formatter.action(access))
}

fn involved_call(&WitnessStep { access, is_culprit, remark }: &WitnessStep, formatter: &Formatter) -> InvolvedCall {
    let call = access.call;
    InvolvedCall {
        tool_call_id: call.id.to_string(),
        tool_name: call.tool.to_string(),
        timestamp: call.start.map(Time::to_utc),
        end_timestamp: call.end.map(Time::to_utc),
        operation: match access.effect {
            Effect::Read { .. } | Effect::List { .. } | Effect::Use { .. } => Operation::Read,
            Effect::Create { .. } | Effect::Send | Effect::Select => Operation::Write,
            Effect::Replace { .. } | Effect::Patch(_) | Effect::Delta(_) => Operation::Update,
            Effect::Delete => Operation::Delete,
        },
        arguments_summary: arguments_summary(call, &*formatter.mask),
        trace_id: formatter.mask.name(&call.trace_id).into_owned(),
        span_id: call.span_id.as_deref().map(str::to_owned),
        session: formatter.mask.name(&call.session).into_owned(),
        service: call.origin.service.as_deref().map(str::to_owned),
        version: call.origin.version.as_deref().map(str::to_owned),
        project_id: call.origin.project_id.as_deref().map(str::to_owned),
        actor: formatter.label(access).to_owned(),
        action: formatter.action(access),
        at_fault: is_culprit,
        outside_change: call.change.is_some(),
        remark: remark.map(str::to_owned),
    }
}

fn arguments_summary(call: &ToolCall, mask: &dyn Mask) -> String {
    if call.args.is_absent() {
        return String::new();
    }
    // Each value takes a character or more. The rest of a batch would be redacted once for each of its findings.
    let shown = leading_values(call.args.value(), &mut { MAX_ARGUMENT_CHARS });
    one_line(&mask.json(&shown).to_string(), MAX_ARGUMENT_CHARS)
}

/// A value with no more than `budget` others inside it.
fn leading_values(value: &Value, budget: &mut usize) -> Value {
    let mut take = |inner| {
        *budget = budget.checked_sub(1)?;
        Some(leading_values(inner, budget))
    };
    match value {
        Value::Array(items) => items.iter().map_while(take).collect(),
        Value::Object(fields) => fields.iter().map_while(|(key, field)| Some((key, take(field)?))).collect(),
        scalar => scalar.clone(),
    }
}

fn safeguards(hit: &Hit) -> Safeguards {
    let writes = || hit.culprits().filter(|access| !access.is_outside_change());
    let state = |has: fn(&Access) -> bool, is_misused: bool| match () {
        () if is_misused => Safeguard::Misused,
        () if writes().all(has) => Safeguard::Used,
        () if hit.steps.iter().any(|step| has(step.access)) => Safeguard::Unused,
        () => Safeguard::Absent,
    };
    let accepted_twice = |write: &Access| {
        write.version.is_some() && hit.timeline.mutation_of(write.index).is_some_and(|event| !event.guarded)
    };
    let has_key = |access: &Access| access.idempotency_key.is_some();
    Safeguards {
        version: state(|access| access.version.is_some(), writes().any(accepted_twice)),
        idempotency_key: state(has_key, hit.kind == Kind::DuplicateEffect && writes().all(has_key)),
    }
}
