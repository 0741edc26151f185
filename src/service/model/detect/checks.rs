//! What must hold of a race that a model claims, whatever one thinks of its judgement.

use serde_json::json;

use crate::analysis::report::{Claim, Kind, Question, ShownCall};
use crate::service::model::grounding::KnownFacts;
use crate::service::model::schema::Faults;

pub(super) fn faults(claim: &Claim, question: &Question, facts: &KnownFacts) -> Faults {
    let call = |id: &String| question.calls.iter().find(|call| call.id == *id);
    let cited = claim.tool_call_ids.iter().chain(claim.quotes.iter().map(|quote| &quote.tool_call_id));
    let mut faults = Vec::from_iter(cited.filter(|id| call(id).is_none()).map(|id| format!("it has no call {id:?}")));
    for quote in &claim.quotes {
        let parts = call(&quote.tool_call_id)
            .map(|call| json!({"args": call.args, "result": call.result, "error": call.error}));
        if parts.is_some_and(|parts| !quote.is_in(&parts)) {
            faults.push(format!("call {} does not have the words {:?}", quote.tool_call_id, quote.text));
        }
    }
    if faults.is_empty() {
        faults.extend(impossibility(claim, question).map(str::to_owned));
    }
    for (field, prose) in [
        ("timeline_description", &claim.timeline_description),
        ("expected_behavior", &claim.expected_behavior),
        ("observed_behavior", &claim.observed_behavior),
        ("impact_assessment", &claim.impact_assessment),
        ("recommendation", &claim.recommendation),
    ] {
        faults.extend(facts.faults(field, prose));
    }
    faults
}

/// Why the calls' actors and times rule out a race of this kind, if they do.
fn impossibility(claim: &Claim, question: &Question) -> Option<&'static str> {
    let witness = claim.witness(question);
    if witness.len() < 2 {
        return Some("a race takes two calls; blame or quote the other one too");
    }
    if witness.iter().all(|call| call.is_known_read || !claim.tool_call_ids.contains(&call.id)) {
        return Some("the calls that it blames only read");
    }
    let any_pair = |holds: &dyn Fn(&ShownCall, &ShownCall) -> bool| {
        (1..witness.len()).any(|later| witness[..later].iter().any(|earlier| holds(earlier, witness[later])))
    };
    match claim.kind {
        Kind::WriteWrite | Kind::ReadWrite | Kind::OrderInversion if !any_pair(&ran_together) => {
            Some("none of its calls overlap or share a turn, which this kind needs")
        }
        Kind::LostUpdate | Kind::WriteSkew | Kind::ContextHijack
            if !any_pair(&|earlier, later| ran_together(earlier, later) || interleave(earlier, later, question)) =>
        {
            Some("its calls were made one after another, each actor finishing before the next began")
        }
        _ => None,
    }
}

fn ran_together(earlier: &ShownCall, later: &ShownCall) -> bool {
    let overlap = match (earlier.start, earlier.end, later.start) {
        (Some(_), None, _) => true,
        (_, Some(end), Some(start)) => start <= end,
        _ => false,
    };
    overlap || earlier.actor == later.actor && earlier.turn == later.turn
}

/// Whether the later call's actor had begun before the earlier call, or before that call's actor was done.
fn interleave(earlier: &ShownCall, later: &ShownCall, question: &Question) -> bool {
    if earlier.actor == later.actor {
        // Tracing may have given several users' runs one session.
        return earlier.trace_id != later.trace_id;
    }
    let first_of_later = question.calls.iter().position(|call| call.actor == later.actor);
    let last_of_earlier = question.calls.iter().rposition(|call| call.actor == earlier.actor);
    first_of_later < last_of_earlier || later.start.is_none()
}
