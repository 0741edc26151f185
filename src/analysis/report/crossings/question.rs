//! A crossing as a model is shown it: redacted, cut to size, and with all that a finding on it will need.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CrossingContext, long_values};
use crate::analysis::crossing::{Change, Crossing, Identifier, identifiers};
use crate::analysis::detect::actor_labels;
use crate::analysis::meaning::result_of;
use crate::analysis::redact::Mask;
use crate::analysis::report::Relevance;
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{History, Name, Time, ToolCall};

const LONGEST_VALUE_BYTES: usize = 1500;
const SHORTEST_CUT_BYTES: usize = 160;
const MAX_WORDS_CHARS: usize = 400;
const MAX_NAME_CHARS: usize = 120;
const MAX_RECORDS_OF_A_CALL: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Question {
    /// A hash of its tools and its interleaving. Harm in one question makes others of its shape worth asking.
    pub(crate) shape: String,
    /// It holds what the incident names, or all of a small file.
    pub(crate) is_named: bool,
    /// The rules do not understand it.
    pub(crate) is_open: bool,
    /// When the last of the calls that meet began.
    pub(crate) time: Option<DateTime<Utc>>,
    pub(crate) calls: Vec<ShownCall>,
    pub(super) relevance: Relevance,
    pub(super) record: Option<Record>,
    /// The crossings that an answer accounts for.
    pub(super) covers: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShownCall {
    /// Unique in its question.
    pub(crate) id: String,
    pub(crate) actor: String,
    /// Counted from 1 for each actor.
    pub(crate) turn: usize,
    pub(crate) tool: String,
    pub(crate) args: Value,
    pub(crate) result: Value,
    pub(crate) error: Option<String>,
    pub(crate) start: Option<DateTime<Utc>>,
    pub(crate) end: Option<DateTime<Utc>>,
    pub(crate) plan: Option<String>,
    pub(super) call_id: String,
    pub(crate) trace_id: String,
    pub(super) span_id: Option<String>,
    pub(super) session: String,
    pub(super) service: Option<String>,
    pub(super) version: Option<String>,
    pub(super) project_id: Option<String>,
    pub(super) is_outside_change: bool,
    pub(crate) is_known_read: bool,
    /// The parts of it that were cut, as the plain format names them.
    pub(super) cut: Vec<String>,
    /// What its arguments name.
    pub(super) records: Vec<Record>,
}

/// A value that calls meet on, with the word that stood before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// The argument that it is in. Unlike the label, that is no text of a user's.
    key: Option<String>,
    label: Option<String>,
    pub(super) value: String,
    pub(super) looks_like_id: bool,
}

impl Record {
    fn new(identifier: &Identifier, mask: &dyn Mask, redacted_args: &str) -> Option<Self> {
        let Identifier { key, label, value, looks_like_id } = identifier;
        let shown = mask.text(value);
        // A part of a secret has no shape of its own. It is safe to show only if redaction left it in the arguments.
        let is_left = |text: &str| redacted_args.contains(json!(text).to_string().trim_matches('"'));
        let is_word = |word: &str| word.len() > 1 && word.chars().all(|c| c.is_alphabetic() || c == '_');
        let word = |word: &str| (is_word(word) && is_left(word)).then(|| one_line(word, MAX_NAME_CHARS));
        let (key, label) = (word(key), word(label).filter(|_| !value.contains('/')));
        is_left(&shown).then(|| Self {
            key,
            label,
            value: one_line(&shown, MAX_NAME_CHARS),
            looks_like_id: *looks_like_id,
        })
    }

    /// Such as `order_id/ORD-7`.
    pub(super) fn name(&self) -> String {
        self.label.as_ref().map_or_else(|| self.value.clone(), |label| format!("{label}/{}", self.value))
    }

    /// Such as `order_id/*`.
    pub(super) fn pattern(&self) -> String {
        self.key.as_ref().map_or_else(|| "*".to_owned(), |key| format!("{key}/*"))
    }
}

impl Question {
    /// Its calls, as they stand in a prompt.
    pub(crate) fn shown(&self) -> Value {
        let has_two_traces = |call: &ShownCall| {
            self.calls.iter().any(|other| other.actor == call.actor && other.trace_id != call.trace_id)
        };
        let shares_its_session = |call: &ShownCall| {
            call.session != History::UNNAMED
                && self.calls.iter().any(|other| other.actor != call.actor && other.session == call.session)
        };
        let shown = |call: &ShownCall| {
            let ShownCall { id, actor, turn, tool, args, result, error, start, end, plan, trace_id, .. } = call;
            let trace = has_two_traces(call).then_some(trace_id);
            let session = shares_its_session(call).then_some(&call.session);
            let mut shown = json!({
                "id": id, "actor": actor, "session": session, "trace": trace, "turn": turn, "tool": tool, "args": args,
                "result": result, "error": error, "start": start, "end": end, "plan": plan,
            });
            // Most calls have no error and no plan, and the tokens are better spent.
            shown.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !field.is_null()));
            shown
        };
        self.calls.iter().map(shown).collect()
    }

    /// The names in it that are shown to people in any case.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.calls
            .iter()
            .flat_map(|call| [call.tool.as_str(), &call.actor])
            .chain(self.record.iter().map(|record| record.value.as_str()))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.shown().to_string().len()
    }
}

impl CrossingContext<'_> {
    pub(super) fn record(self, crossing: &Crossing) -> Option<Record> {
        let identifier = crossing.identifier(self.history)?;
        let calls = self.calls(&crossing.calls);
        let mask = self.mask_around(&calls);
        let holder = calls.iter().find(|call| identifiers(call).contains(&identifier))?;
        Record::new(&identifier, &*mask, &mask.json(&holder.args.peek()).to_string())
    }

    /// The calls at these places, in at most `bytes` if cutting their values can bring that about.
    pub(super) fn show(self, places: &[usize], bytes: usize) -> Vec<ShownCall> {
        let calls = self.calls(places);
        let mask = self.mask_around(&calls);
        let labels = actor_labels(&calls, self.history, &*mask);
        let mut shown = Vec::<ShownCall>::new();
        for ((&place, call), actor) in places.iter().zip(&calls).zip(labels) {
            let id = mask.name(&call.id);
            let namesakes = shown.iter().filter(|other| mask.name(&other.call_id) == id).count();
            let id = if namesakes == 0 { id.into_owned() } else { format!("{id}_{}", namesakes + 1) };
            let is_known_read = self.meanings[place].role.change == Change::No;
            let turn = turn_number(call, &calls);
            shown.push(ShownCall { id, actor, turn, is_known_read, ..ShownCall::redacted(call, &*mask) });
        }

        let limit = (bytes / (2 * shown.len().max(1))).clamp(SHORTEST_CUT_BYTES, LONGEST_VALUE_BYTES);
        let values = shown.iter_mut().flat_map(|call| [&mut call.args, &mut call.result]).collect();
        let were_cut = long_values::cut(values, limit);
        for ((call, recorded), were_cut) in shown.iter_mut().zip(&calls).zip(were_cut.chunks(2)) {
            let parts = [("args", recorded.args.cut || were_cut[0]), ("result", recorded.result.cut || were_cut[1])];
            call.cut = parts.iter().filter(|(_, is_cut)| *is_cut).map(|(part, _)| (*part).to_owned()).collect();
        }
        shown
    }
}

fn turn_number(call: &ToolCall, calls: &[&ToolCall]) -> usize {
    let own = calls.iter().filter(|other| other.actor == call.actor && other.turn() <= call.turn());
    own.map(|other| other.turn()).collect::<std::collections::BTreeSet<_>>().len()
}

impl ShownCall {
    fn redacted(call: &ToolCall, mask: &dyn Mask) -> Self {
        let words = |text: &Name| one_line(&mask.text(text), MAX_WORDS_CHARS);
        let args = mask.json(&call.args.peek());
        let args_text = args.to_string();
        let identifiers = identifiers(call);
        let records = identifiers.iter().filter_map(|identifier| Record::new(identifier, mask, &args_text));
        let error = call.error.as_ref().map(|error| if error.is_empty() { "(no text)".into() } else { words(error) });
        Self {
            id: call.id.to_string(),
            actor: String::new(),
            turn: 1,
            tool: one_line(&call.tool, MAX_NAME_CHARS),
            records: records.take(MAX_RECORDS_OF_A_CALL).collect(),
            args,
            result: mask.json(&result_of(call)),
            error: error.or_else(|| call.never_ended.then(|| "(it never ended)".into())),
            start: call.start.map(Time::to_utc),
            end: call.end.map(Time::to_utc),
            plan: call.plan.as_ref().map(words),
            call_id: call.id.to_string(),
            trace_id: mask.name(&call.trace_id).into_owned(),
            span_id: call.span_id.as_deref().map(str::to_owned),
            session: mask.name(&call.session).into_owned(),
            service: call.origin.service.as_deref().map(str::to_owned),
            version: call.origin.version.as_deref().map(str::to_owned),
            project_id: call.origin.project_id.as_deref().map(str::to_owned),
            is_outside_change: call.change.is_some(),
            is_known_read: false,
            cut: Vec::new(),
        }
    }

    /// As a line of the plain format.
    pub(super) fn plain(&self) -> Value {
        let Self { call_id, trace_id, span_id, session, service, tool, args, result, error, cut, start, end, .. } =
            self;
        json!({
            "id": call_id, "trace_id": trace_id, "span_id": span_id, "session": session, "service": service,
            "turn": format!("turn-{}", self.turn), "plan": self.plan, "tool": tool, "args": args, "result": result,
            "error": error, "cut": cut, "start": start, "end": end,
        })
    }
}
