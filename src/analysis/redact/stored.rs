//! Redaction for the built-in trace store, whose rules never see a raw value.
//!
//! Equal values get equal pseudonyms, so calls still compare as they did. But a value that is private by its name in
//! one request may have been stored as it is by an earlier one. [`Redactor::reconcile`] mends that when both are read.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::{HashMap, HashSet};

use super::known::KnownValues;
use super::mask::SHORTEST_UNMISTAKABLE;
use super::{Category, HistoryMask, Mask, REPLACED, Redactor, parts_of};
use crate::analysis::trace::{History, Name, Payload, Rewrite, StoredSpan, ToolCall, ToolDefinition};

/// Past this, the values of earlier requests are forgotten.
const MAX_RECENT_BYTES: usize = 1 << 20;
/// In a longer text, only the whole is compared with the pseudonyms.
const MAX_SEARCHED_BYTES: usize = 256;
const MAX_WORDS_IN_VALUE: usize = 6;

/// Redacts one request after another.
pub(crate) struct SpanRedactor {
    redactor: Redactor,
    labels: Redactor,
    /// What was private by name in recent requests, since a later one may repeat it under any name. Never stored.
    recent: Mutex<Arc<KnownValues>>,
}

impl SpanRedactor {
    pub(crate) fn new(redactor: Redactor) -> Self {
        Self { redactor: redactor.clone().with_stand_ins(), labels: redactor, recent: Mutex::default() }
    }

    /// `spans` are in order of their traces.
    pub(crate) fn redact<'d>(
        &self,
        spans: &mut [StoredSpan],
        definitions: impl Iterator<Item = &'d mut ToolDefinition>,
    ) {
        let calls = Vec::from_iter(spans.iter().map(calls_with_attributes));
        let mut mask = HistoryMask::new(&self.redactor, &calls.concat());
        mask.everywhere = self.remember(&mask.everywhere);
        let mut calls = calls.iter();
        for trace in spans.chunk_by_mut(|a, b| a.trace_id() == b.trace_id()) {
            let mask = mask.around(&Vec::from_iter(calls.by_ref().take(trace.len()).flatten()));
            trace.iter_mut().for_each(|span| span.rewrite(&SpanMask { mask: &mask, labels: &self.labels }));
        }
        for ToolDefinition { description, schema, .. } in definitions {
            *description = mask.name(description).into_owned();
            let parsed = schema.as_deref().and_then(|schema| serde_json::from_str(schema).ok());
            *schema = parsed.map(|parsed| mask.json(&parsed).to_string());
        }
    }

    /// Returns these values with those of earlier requests.
    fn remember(&self, values: &KnownValues) -> Arc<KnownValues> {
        // A plain word, such as the password `inventory`, soon turns up with another meaning.
        let (words, others) = values.clone().split(|text| text.chars().all(char::is_alphabetic));
        let mut all = {
            let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
            if !others.is_empty() {
                if recent.bytes() > MAX_RECENT_BYTES {
                    *recent = Arc::default();
                }
                Arc::make_mut(&mut recent).merge(&others);
            }
            recent.clone()
        };
        if !words.is_empty() {
            Arc::make_mut(&mut all).merge(&words);
        }
        all
    }
}

/// A span's attributes are stored too, and have names of their own.
fn calls_with_attributes(span: &StoredSpan) -> Vec<ToolCall> {
    let mut calls = span.calls();
    if let Some(attributes) = calls.first_mut().and_then(|call| call.attributes.take()) {
        let (trace_id, id) = (span.trace_id().clone(), span.id().into());
        calls.push(ToolCall { trace_id, id, args: *attributes, ..ToolCall::default() });
    }
    calls
}

struct SpanMask<'a> {
    mask: &'a HistoryMask,
    labels: &'a Redactor,
}

impl Rewrite for SpanMask<'_> {
    fn label(&self, label: &str) -> Name {
        self.labels.text(label).into()
    }

    fn name(&self, name: &str) -> Name {
        self.mask.name(name).into()
    }

    fn text(&self, text: &str) -> Name {
        self.mask.text(text).into()
    }

    fn payload(&self, payload: &Payload) -> Payload {
        self.mask.payload(payload)
    }
}

impl Redactor {
    /// Replaces each value whose pseudonym is elsewhere in the history. The two would differ, and look like a lost write.
    pub(crate) fn reconcile(&self, history: &mut History) {
        let payloads = || history.calls.iter().flat_map(|call| [&call.args, &call.result]);
        let pseudonyms = payloads().flat_map(|payload| REPLACED.find_iter(payload.json()));
        let hidden: HashMap<Vec<u8>, Category> =
            pseudonyms.filter_map(|found| hidden_by_name(found.as_str())).collect();
        if hidden.is_empty() {
            return;
        }
        let mut texts = HashSet::default();
        payloads().for_each(|payload| payload.each_scalar(&mut |_, text| _ = texts.insert(text.to_owned())));

        let mut shown = KnownValues::default();
        for text in &texts {
            for part in phrases(text).filter(|part| part.len() >= SHORTEST_UNMISTAKABLE || part.parse::<f64>().is_err())
            {
                if let Some(&category) = hidden.get(&self.digest(part)[..]) {
                    shown.add(&part.into(), category);
                }
            }
        }
        if shown.is_empty() {
            return;
        }
        let mut mask = HistoryMask::new(&self.clone().with_stand_ins(), &[]);
        mask.everywhere = shown.into();
        for call in &mut history.calls {
            (call.args, call.result) = (mask.payload(&call.args), mask.payload(&call.result));
        }
    }
}

/// The hash and sort of a pseudonym, unless every such value is found by its shape.
fn hidden_by_name(pseudonym: &str) -> Option<(Vec<u8>, Category)> {
    use Category::{Card, Iban, Personal, Phone, Secret, Ssn};
    let (label, hash) = parts_of(pseudonym);
    let category = [Secret, Card, Phone, Iban, Ssn, Personal].into_iter().find(|it| it.label() == label)?;
    Some((hex::decode(hash).ok()?, category))
}

/// The whole text, and each run of a few words in it.
fn phrases(text: &str) -> impl Iterator<Item = &str> {
    let words = Vec::from_iter(text.split_whitespace().filter(|_| text.len() <= MAX_SEARCHED_BYTES));
    let offset = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    let mut runs = vec![text.trim()];
    for length in (1..=MAX_WORDS_IN_VALUE).filter(|_| words.len() > 1) {
        let run = |words: &[&str]| &text[offset(words[0])..offset(words[length - 1]) + words[length - 1].len()];
        runs.extend(words.windows(length).map(|words| run(words).trim_matches(|c: char| "'\"(),.;:!?".contains(c))));
    }
    runs.into_iter()
}
