//! Judges crossings as a capable model would, by knowing the tests' story and the controls by heart.

use serde_json::{Value, json};

use super::{items, text};
use crate::outbound::scene::Run;

/// What a right answer says that it saw.
pub(crate) const OBSERVED: &str = "One agent's count replaced the other's.";
const HARMED_CONTROLS: [&str; 3] = ["store_allowance", "pay_supplier", "save_rota"];

/// The two agents of a race on one bin, in a language that no rule reads. The second looks at it again afterwards.
pub(crate) fn race(bin: &str, first_trace: u32, seconds: i64, later_result: &str) -> Vec<Value> {
    let look = || json!({ "code": format!("print(bins['{bin}'])") });
    let set = |count: u32| json!({ "code": format!("bins['{bin}'] = {count}") });
    let run = |nth: u32, session: &str| {
        Run::new(first_trace + nth, &format!("{session}-{bin}"), seconds + 3 * i64::from(nth))
    };
    let runs = [
        run(0, "ann").calls("interpreter", look(), json!("100")),
        run(1, "bob").calls("interpreter", look(), json!("100")).calls("interpreter", set(95), json!("done")),
        run(2, "ann").calls("interpreter", set(97), json!("done")).calls("interpreter", look(), json!(later_result)),
    ];
    runs.iter().map(Run::otlp).collect()
}

pub(crate) fn is_real(crossing: &Value) -> bool {
    crossing["calls"][0]["tool"] == "interpreter"
}

pub(super) fn judge(crossing: &Value) -> Value {
    let is_at_fault =
        |call: &&Value| HARMED_CONTROLS.contains(&text(&call["tool"])) || text(&call["args"]["code"]).contains(" = ");
    let culprits: Vec<&Value> = items(&crossing["calls"]).filter(is_at_fault).map(|call| &call["id"]).collect();
    let last = items(&crossing["calls"]).last().unwrap();
    let finding = json!({
        "kind": "lost_update", "race_type": "WRITE_AFTER_READ", "tool_call_ids": culprits,
        "quotes": [{ "tool_call_id": last["id"], "text": last["result"].to_string(), "shows_harm": true }],
        "timeline_description": "Both looked, and then both wrote.",
        "expected_behavior": "Each sale lowers the count.",
        "observed_behavior": OBSERVED,
        "impact_assessment": "The bin holds less than is recorded.",
        "recommendation": "Subtract in the store itself.",
    });
    let is_race = culprits.len() > 1;
    json!({
        "id": crossing["id"],
        // Only so that a test's edit can tell them from the controls.
        "reason": if is_real(crossing) { "real" } else { "control" },
        "verdict": if is_race { "race" } else { "harmless" },
        "findings": Vec::from_iter(is_race.then_some(finding)),
    })
}
