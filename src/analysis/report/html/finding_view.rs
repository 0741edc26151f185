//! One finding, with its picture and its calls' arguments and results.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::picture::Picture;
use super::view::{Linker, SpanLink};
use crate::analysis::detect::duration;
use crate::analysis::report::{Finding, InvolvedCall, KeptCalls, Report, Review};

/// A longer value is shown whole only once, however many findings cite its call.
const MAX_INLINE_BYTES: usize = 4000;
/// Around a difference, and of it.
const CONTEXT_CHARS: usize = 60;
const MAX_DIFFERENCE_CHARS: usize = 600;

#[derive(Serialize)]
pub(super) struct FindingView<'a> {
    #[serde(flatten)]
    pub(super) finding: &'a Finding,
    label: &'static str,
    lead: &'a str,
    fix: &'a str,
    review: Option<&'a Review>,
    review_sentence: Option<String>,
    picture: Picture,
    undrawn: usize,
    steps: Vec<StepView<'a>>,
    /// Of the last two calls at fault, where their values were cut.
    differences: Option<[Difference; 2]>,
}

#[derive(Serialize)]
struct StepView<'a> {
    #[serde(flatten)]
    call: &'a InvolvedCall,
    clock: Option<String>,
    took: Option<String>,
    payloads: Vec<Payload>,
    link: Option<SpanLink>,
}

#[derive(Serialize)]
struct Payload {
    label: &'static str,
    text: String,
    /// If it was cut: its number among the long values, and its size.
    whole: Option<(usize, usize)>,
}

#[derive(Serialize)]
pub(super) struct LongValue {
    number: usize,
    title: String,
    text: String,
}

/// By trace, call and part.
#[derive(Default)]
pub(super) struct LongValues(BTreeMap<(String, String, &'static str), LongValue>);

/// One call's arguments, around where they differ from another's.
#[derive(Serialize)]
struct Difference {
    step: usize,
    before: String,
    own: String,
    after: String,
}

impl<'a> FindingView<'a> {
    pub(super) fn new(
        report: &'a Report,
        finding: &'a Finding,
        kept: &KeptCalls,
        link: Linker<'_>,
        long_values: &mut LongValues,
    ) -> Self {
        let calls =
            if finding.wider_witness.is_empty() { &finding.tool_calls_involved } else { &finding.wider_witness };
        let step = |call: &'a InvolvedCall| {
            let nanos = call.timestamp.zip(call.end_timestamp).and_then(|(start, end)| (end - start).num_nanoseconds());
            StepView {
                call,
                clock: call.timestamp.map(|time| time.format("%Y-%m-%d %H:%M:%S%.3f").to_string()),
                took: nanos.filter(|nanos| *nanos > 0).map(duration),
                payloads: kept.get(call).map(|plain| long_values.payloads(call, plain)).unwrap_or_default(),
                link: link(call),
            }
        };
        let ((lead, fix), review) = (report.words_for(finding), report.review_of(finding));
        let more_drawn = calls.len().saturating_sub(finding.tool_calls_involved.len());
        Self {
            finding,
            label: finding.kind.label(),
            lead,
            fix,
            review,
            review_sentence: review.map(Review::sentence),
            picture: Picture::of(finding.kind, calls),
            undrawn: finding.further_mutations.saturating_sub(more_drawn),
            steps: calls.iter().map(step).collect(),
            differences: differences(calls, kept),
        }
    }
}

impl LongValues {
    fn payloads(&mut self, call: &InvolvedCall, plain: &Value) -> Vec<Payload> {
        let payload = |(label, key): (&'static str, &str)| {
            let (mut text, mut whole) = (readable(&plain[key]), None);
            if text.len() > MAX_INLINE_BYTES {
                let (number, title) =
                    (self.0.len() + 1, format!("{label} of {}, call {}", call.tool_name, call.tool_call_id));
                let key = (call.trace_id.clone(), call.tool_call_id.clone(), label);
                let long = self.0.entry(key).or_insert_with(|| LongValue { number, title, text: text.clone() });
                whole = Some((long.number, text.len()));
                text.truncate(text.floor_char_boundary(MAX_INLINE_BYTES));
            }
            Payload { label, text, whole }
        };
        let parts = [("Arguments", "args"), ("Result", "result"), ("Error", "error")].into_iter();
        parts.filter(|(_, key)| !plain[key].is_null()).map(payload).collect()
    }

    pub(super) fn into_list(self) -> Vec<LongValue> {
        let mut list = Vec::from_iter(self.0.into_values());
        list.sort_by_key(|value| value.number);
        list
    }
}

fn readable(value: &Value) -> String {
    value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned)
}

fn differences(calls: &[InvolvedCall], kept: &KeptCalls) -> Option<[Difference; 2]> {
    let mut culprits = calls.iter().zip(1..calls.len() + 1).filter(|(call, _)| call.at_fault);
    let (second, first) = (culprits.next_back()?, culprits.next_back()?);
    if !first.0.action.contains('…') && !second.0.action.contains('…') {
        return None;
    }
    let characters = |call| Some(Vec::from_iter(readable(&kept.get(call)?["args"]).chars()));
    let (a, b) = (characters(first.0)?, characters(second.0)?);
    let start = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
    let end = a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let mark = |is_cut: bool| if is_cut { "…" } else { "" };
    let head = |text: &[char], most: usize| String::from_iter(text.iter().take(most)) + mark(text.len() > most);
    let side = |text: &[char], step| Difference {
        step,
        before: format!(
            "{}{}",
            mark(start > CONTEXT_CHARS),
            String::from_iter(&text[start.saturating_sub(CONTEXT_CHARS)..start])
        ),
        own: head(&text[start..text.len() - end], MAX_DIFFERENCE_CHARS),
        after: head(&text[text.len() - end..], CONTEXT_CHARS),
    };
    (a != b).then(|| [side(&a, first.1), side(&b, second.1)])
}
