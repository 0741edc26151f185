//! Two made-up crossings in every request, one harmed and one harmless, by which the model itself is checked.
//!
//! Nothing marks them as ours. Which they are, their ids and their places all follow from the request's content.

use std::sync::LazyLock;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::analysis::report::{Claim, Judgement, Quote, ShownCall};

static CASES: LazyLock<Cases> =
    LazyLock::new(|| serde_json::from_str(include_str!("controls.json")).expect("the controls are valid"));

const CALL_MILLIS: i64 = 85;
/// The times of a request that has none of its own.
const SOME_TIME: DateTime<Utc> = DateTime::from_timestamp_nanos(1_772_445_600_000_000_000);
const MAX_NAME_BYTES: usize = 40;

#[derive(Deserialize)]
struct Cases {
    harmed: Vec<Vec<Call>>,
    harmless: Vec<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    actor: u32,
    turn: u32,
    tool: String,
    args: Value,
    result: Option<Value>,
    error: Option<String>,
    after_ms: i64,
    #[serde(default)]
    at_fault: bool,
}

pub(super) struct Control {
    pub calls: Vec<Value>,
    /// A number by which to choose its place among the real crossings.
    pub place: usize,
    /// Empty if it is harmless.
    culprits: Vec<String>,
}

/// `content` is the real crossings, and `like` one of their calls.
pub(super) fn pair(content: &str, like: Option<&ShownCall>) -> [Control; 2] {
    let hash = Sha256::digest(content);
    let seed = |at: usize| u32::from_le_bytes([hash[at], hash[at + 1], hash[at + 2], 0]);
    [Control::new(&CASES.harmed, seed(0), like), Control::new(&CASES.harmless, seed(3), like)]
}

impl Control {
    fn new(cases: &[Vec<Call>], seed: u32, like: Option<&ShownCall>) -> Self {
        let (id, actor) = like.map_or(("call_1", "run-1"), |call| (&call.id, &call.actor));
        let began = like.and_then(|call| call.start).unwrap_or(SOME_TIME);
        let mut control = Self { calls: Vec::new(), place: (seed >> 8) as usize, culprits: Vec::new() };
        for (number, call) in (0..).zip(&cases[seed as usize % cases.len()]) {
            let id = lookalike(id, seed + number);
            let start = began + TimeDelta::milliseconds(call.after_ms + i64::from(seed % 9000));
            let args = call.args.to_string().replace("$ID", &(10_000 + seed % 90_000).to_string());
            let mut shown = json!({
                "id": id, "actor": lookalike(actor, seed / 7 + call.actor), "turn": call.turn, "tool": call.tool,
                "args": serde_json::from_str::<Value>(&args).ok(), "result": call.result, "error": call.error,
                "start": start, "end": start + TimeDelta::milliseconds(CALL_MILLIS),
            });
            shown.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !field.is_null()));
            control.calls.push(shown);
            control.culprits.extend(call.at_fault.then_some(id));
        }
        control
    }

    pub fn is_judged_rightly(&self, judgement: &Judgement) -> bool {
        let is_right = |claim: &Claim| {
            let is_ours = |id: &String| self.calls.iter().any(|call| call["id"] == **id);
            let is_quoted = |quote: &Quote| is_ours(&quote.tool_call_id);
            self.culprits.iter().all(|id| claim.tool_call_ids.contains(id))
                && claim.tool_call_ids.iter().all(is_ours)
                && claim.quotes.iter().all(is_quoted)
        };
        match judgement {
            Judgement::Harmless => self.culprits.is_empty(),
            Judgement::Race(claims) => !self.culprits.is_empty() && claims.iter().any(is_right),
            Judgement::Unsure => false,
        }
    }
}

/// A name in the style of `real`, and different for each `number`.
fn lookalike(real: &str, number: u32) -> String {
    let plain: String = real.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).collect();
    let plain = &plain[..plain.len().min(MAX_NAME_BYTES)];
    let stem = plain.trim_end_matches(|c: char| c.is_ascii_hexdigit());
    let stem = if stem.is_empty() && plain.len() < 4 { &plain[..plain.len().min(1)] } else { stem };
    let width = (plain.len() - stem.len()).clamp(4, 8);
    // An odd factor keeps neighbouring numbers apart in their last digits.
    let digits = format!("{:08x}", number.wrapping_mul(0x9E37_79B1));
    format!("{stem}{}", &digits[8 - width..])
}
