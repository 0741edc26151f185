//! One cause, one finding: joins the hits that share a mutation, and writes each group up from its best hit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::hit::{Hit, Step};
use super::voice::{Voice, clock_time, count};
use super::{Context, Finding, InvolvedCall, Kind, Operation, Relevance, Safeguard, Safeguards, serial};
use crate::manifest::{Access, Effect};
use crate::trace::Time;
use crate::trace::text::one_line;

const MAX_ARGUMENT_CHARS: usize = 200;
const GATE_ADVICE: &str = "For MCP tools, racemark gate prevents this with no code change.";

pub(super) fn findings(hits: Vec<Hit>, context: Context) -> Vec<Finding> {
    let mut causes = Causes((0..context.history.calls.len()).collect());
    for hit in &hits {
        hit.calls_at_fault().reduce(|a, b| causes.join(a, b));
    }
    let mut by_cause: Vec<(usize, &Hit)> =
        hits.iter().filter_map(|hit| Some((causes.first(hit.calls_at_fault().next()?), hit))).collect();
    by_cause.sort_by_key(|(cause, _)| *cause);
    by_cause
        .chunk_by(|a, b| a.0 == b.0)
        .filter_map(|group| finding(group.iter().map(|(_, hit)| *hit), context))
        .collect()
}

/// Disjoint sets of calls, each known by its earliest.
struct Causes(Vec<usize>);

impl Causes {
    fn first(&mut self, mut call: usize) -> usize {
        while self.0[call] != call {
            self.0[call] = self.0[self.0[call]];
            call = self.0[call];
        }
        call
    }

    fn join(&mut self, a: usize, b: usize) -> usize {
        let (a, b) = (self.first(a), self.first(b));
        self.0[a.max(b)] = a.min(b);
        a.min(b)
    }
}

fn finding<'a>(hits: impl Iterator<Item = &'a Hit<'a>> + Clone, context: Context) -> Option<Finding> {
    let last_culprit = |hit: &Hit| hit.culprits().map(|access| access.index).max();
    let best = hits.clone().min_by_key(|hit| (hit.kind, Reverse(hit.grade), last_culprit(hit), hit.steps.len()))?;
    let related: BTreeSet<Kind> = hits.clone().map(|hit| hit.kind).filter(|kind| *kind != best.kind).collect();
    let mut at_fault: Vec<usize> = hits.clone().flat_map(Hit::calls_at_fault).collect();
    at_fault.sort_unstable();
    at_fault.dedup();
    let further_mutations = at_fault.len() - best.culprits().count();
    let is_linked = hits.clone().flat_map(|hit| &hit.steps).any(|step| (context.is_named)(step.access));

    let resource = best.timeline.resource;
    // An outside change gives only a whole name, values and all.
    let by_agents = best.steps.iter().map(|step| step.access).filter(|access| !access.is_outside_change());
    let by_agent = by_agents.min_by_key(|access| access.resource.name != resource.name);
    let witness: Vec<_> = best.steps.iter().map(|step| step.access.call).collect();
    let voice = Voice::new(resource, &best.steps, context.history, (context.mask_for)(&witness));
    let pattern = &*voice.mask.name(by_agent.map_or("*", |access| &access.resource.pattern.text));
    let wording = (best.wording)(&voice);
    let mut summary = wording.observed.clone();
    if best.intended.is_some() {
        summary = format!("{summary} {}", wording.impact);
    }
    if further_mutations > 0 {
        summary = format!("{summary} It is tangled with {}.", count(further_mutations, "more write"));
    }
    let names =
        best.culprits().map(|Access { call, .. }| [&call.session, &call.trace_id].map(|name| voice.mask.name(name)));
    let names: Vec<_> = names.collect();
    let calls = best.culprits().zip(&names).flat_map(|(access, [session, trace])| [&**session, trace, &access.call.id]);
    let tools: BTreeSet<&str> =
        best.culprits().filter(|access| !access.is_outside_change()).map(|access| &*access.call.tool).collect();
    let mut finding = Finding {
        // The calls settle which resource it is. With its name in the hash, a guess at that name could be confirmed.
        finding_id: digest([best.kind.name(), pattern].into_iter().chain(calls), 8),
        fingerprint: digest([best.kind.name(), pattern].into_iter().chain(tools), 4),
        kind: best.kind,
        related_kinds: related.into_iter().collect(),
        race_type: best.race_type,
        severity: hits.map(|hit| hit.grade).max()?.severity(),
        evidence: best.grade.evidence(),
        relevance: if is_linked { Relevance::Linked } else { Relevance::Background },
        affected_resource: voice.mask.text(&resource.name).into_owned(),
        resource_pattern: pattern.to_owned(),
        inferred: best.steps.iter().any(|step| step.access.rule.inferred),
        summary,
        tool_calls_involved: best.steps.iter().map(|step| involved_call(step, &voice)).collect(),
        further_mutations,
        timeline_description: best.steps.iter().map(|step| narrate(step.access, &voice)).collect::<Vec<_>>().join(" "),
        expected_behavior: wording.expected,
        observed_behavior: wording.observed,
        impact_assessment: wording.impact,
        recommendation: if gate_prevents(best) { format!("{} {GATE_ADVICE}", wording.fix) } else { wording.fix },
        safeguards: safeguards(best),
        serial_check: serial::check(best, &voice),
        suppressed: None,
        explained_by: Finding::DETECTOR.to_owned(),
        model_explanation: None,
    };
    // The rules do sums with numbers, and a sum would give a private one away.
    if best.steps.iter().any(|step| voice.hides_number_of(step.access)) {
        finding.reword_without_values();
    }
    Some(finding)
}

/// The gate orders calls, demands a fresh read and verifies a replace. It knows nothing of repeats or selections.
fn gate_prevents(hit: &Hit) -> bool {
    let takes_a_lock = |access: &Access| !access.rule.atomic && !access.rule.commutative;
    match hit.kind {
        Kind::LostUpdate | Kind::WriteWrite | Kind::ReadWrite | Kind::OrderInversion => {
            hit.culprits().any(takes_a_lock)
        }
        Kind::WriteWithoutRead | Kind::StaleWrite => true,
        _ => false,
    }
}

fn digest<'a>(parts: impl Iterator<Item = &'a str>, bytes: usize) -> String {
    let hash = parts.fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0])).finalize();
    hex::encode(&hash[..bytes])
}

fn narrate(access: &Access, voice: &Voice) -> String {
    let opening = match access.call.start {
        Some(start) => format!("At {} {}", clock_time(start.to_utc()), voice.who(access)),
        None => voice.subject(access),
    };
    let called = if access.is_outside_change() { String::new() } else { format!(" called {} and", voice.tool(access)) };
    format!("{opening}{called} {}.", voice.action(access))
}

fn involved_call(&Step { access, is_culprit, remark }: &Step, voice: &Voice) -> InvolvedCall {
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
        arguments_summary: if call.args.is_absent() {
            String::new()
        } else {
            one_line(&voice.mask.json(call.args.value()).to_string(), MAX_ARGUMENT_CHARS)
        },
        trace_id: voice.mask.name(&call.trace_id).into_owned(),
        span_id: call.span_id.as_deref().map(str::to_owned),
        session: voice.mask.name(&call.session).into_owned(),
        service: call.origin.service.as_deref().map(str::to_owned),
        project_id: call.origin.project_id.as_deref().map(str::to_owned),
        actor: voice.label(access).to_owned(),
        action: voice.action(access),
        at_fault: is_culprit,
        remark: remark.map(str::to_owned),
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
