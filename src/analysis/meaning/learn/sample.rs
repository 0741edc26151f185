//! Which calls are learned from: all of a small history, and of a large one every call on some of its keys.

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::analysis::crossing::each_candidate;
use crate::analysis::meaning::rule_set::RuleSet;
use crate::analysis::trace::{History, ToolCall};

const SMALL_HISTORY: usize = 4096;
/// How many of a tool's calls give their keys. One tool for a whole language stands for many.
const SEEDS: usize = 48;
const SEEDS_OF_A_LANGUAGE: usize = 1024;
/// A few more are taken for each form of result, since refusals are rare.
const SEEDS_OF_A_FORM: usize = 8;
const MAX_FORMS: usize = 8;
const MAX_CALLS_ON_A_KEY: usize = 32;
const MAX_CALLS: usize = 50_000;
/// A longer payload costs more to compare than it teaches.
const MAX_PAYLOAD_BYTES: usize = 32 << 10;
const MIN_BATCH: usize = 2048;

/// Their places in the history, in order.
pub(super) fn of(history: &History, rule_set: &RuleSet) -> Vec<usize> {
    let mut by_tool = HashMap::<&str, Vec<&ToolCall>>::default();
    history.agent_calls().for_each(|call| by_tool.entry(&call.tool).or_default().push(call));
    let seeds_of = |tool: &str| match rule_set.rules.get(tool) {
        Some(rule) if rule.has_language() => SEEDS_OF_A_LANGUAGE,
        Some(rule) if !rule.is_inferred() => 0,
        _ => SEEDS,
    };
    by_tool.retain(|tool, _| seeds_of(tool) > 0);
    let is_usable = |call: &ToolCall| {
        call.change.is_none()
            && !call.container
            && call.args.json().len() + call.result.json().len() <= MAX_PAYLOAD_BYTES
    };
    if by_tool.is_empty() || history.calls.len() <= SMALL_HISTORY {
        return (0..history.calls.len())
            .filter(|&call| !by_tool.is_empty() && is_usable(&history.calls[call]))
            .collect();
    }

    let seeds = by_tool.iter().flat_map(|(tool, calls)| calls.iter().step_by(calls.len().div_ceil(seeds_of(tool))));
    let seeds = seeds.copied().chain(by_tool.values().flat_map(|calls| of_each_form(calls)));
    let wanted: HashSet<String> = seeds.flat_map(keys).collect();
    let holds = |(index, call): (usize, &ToolCall)| {
        let mut held = Vec::new();
        each_candidate(call, |_, candidate| held.extend(wanted.get(candidate.text).map(|key| (key, index))));
        held
    };
    let calls = history.calls.par_iter().enumerate().with_min_len(MIN_BATCH).filter(|(_, call)| is_usable(call));
    let mut holders: Vec<(&String, usize)> = calls.flat_map_iter(holds).collect();
    holders.sort_unstable();
    let on_each_key = holders.chunk_by(|a, b| a.0 == b.0).flat_map(|own| own.iter().take(MAX_CALLS_ON_A_KEY));
    let mut sample: Vec<usize> = on_each_key.take(MAX_CALLS).map(|(_, call)| *call).collect();
    sample.sort_unstable();
    sample.dedup();
    sample
}

/// The first calls with each form of short result, which is told by how it starts and whether it has a false flag.
fn of_each_form<'c>(calls: &[&'c ToolCall]) -> Vec<&'c ToolCall> {
    const MAX_ANSWER_BYTES: usize = 256;
    let mut counts = HashMap::<_, usize>::default();
    let is_wanted = |call: &&ToolCall| {
        let json = call.result.json();
        let start =
            json.bytes().take(4).filter(|byte| !byte.is_ascii_digit()).fold(0, |all, byte| all << 8 | u32::from(byte));
        let form = (start, json.contains("false"));
        let has_room = counts.len() < MAX_FORMS || counts.contains_key(&form);
        has_room && *counts.entry(form).and_modify(|count| *count += 1).or_insert(1) <= SEEDS_OF_A_FORM
    };
    calls.iter().copied().filter(|call| call.result.json().len() <= MAX_ANSWER_BYTES).filter(is_wanted).collect()
}

/// The values that look like ids, or else the first.
fn keys(call: &ToolCall) -> Vec<String> {
    let (mut ids, mut first) = (Vec::new(), None);
    each_candidate(call, |_, candidate| {
        first.get_or_insert_with(|| candidate.text.to_owned());
        ids.extend(candidate.looks_like_id.then(|| candidate.text.to_owned()));
    });
    if ids.is_empty() { first.into_iter().collect() } else { ids }
}
