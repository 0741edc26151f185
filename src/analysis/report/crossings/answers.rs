//! Adds a model's checked answers to a report. Code, and not the model, fills in times, arguments and names.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::question::Record;
use super::{PendingQuestions, Question, ShownCall, Standing};
use crate::analysis::detect::{count, digest};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{
    Evidence, Finding, Gap, GapKind, InvolvedCall, Kind, Operation, RaceType, Report, RiskLevel, Safeguard, Safeguards,
    Severity,
};
use crate::analysis::trace::text::one_line;

const MAX_ARGUMENT_CHARS: usize = 200;
const MAX_ACTION_CHARS: usize = 140;

/// What a model made of one question.
#[derive(Clone, Debug)]
pub(crate) enum Judgement {
    Race(Vec<Claim>),
    Harmless,
    Unsure,
}

/// A race that a model claims.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Claim {
    pub(crate) kind: Kind,
    pub(crate) race_type: RaceType,
    /// The calls at fault.
    pub(crate) tool_call_ids: Vec<String>,
    pub(crate) quotes: Vec<Quote>,
    pub(crate) timeline_description: String,
    pub(crate) expected_behavior: String,
    pub(crate) observed_behavior: String,
    pub(crate) impact_assessment: String,
    pub(crate) recommendation: String,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Quote {
    pub(crate) tool_call_id: String,
    pub(crate) text: String,
    pub(crate) shows_harm: bool,
}

/// A model's reading of a report's questions.
pub(crate) struct ModelJudgements {
    pub(crate) model: String,
    /// One for each question; `None` where it was not read.
    pub(crate) judgements: Vec<Option<Judgement>>,
    /// A sentence on why some were not.
    pub(crate) why_unread: Option<String>,
}

impl Report {
    /// Returns the calls that the new findings cite, in the plain format.
    pub(crate) fn add_reading(
        &mut self,
        mut pending: PendingQuestions,
        reading: &ModelJudgements,
        manifest: &Manifest,
    ) -> Vec<Value> {
        let (mut cited, mut is_unsure) = (Vec::new(), false);
        for (question, judgement) in pending.questions.iter().zip(&reading.judgements) {
            let Some(judgement) = judgement else { continue };
            is_unsure |= matches!(judgement, Judgement::Unsure);
            for &place in &question.covers {
                self.count_as_read(&mut pending.listed[place].standing, judgement);
            }
            let Judgement::Race(claims) = judgement else { continue };
            for claim in claims {
                let witness = claim.witness(question);
                if self.add_finding(claim.finding(question, &witness, &reading.model), manifest) {
                    cited.extend(witness.iter().map(|call| call.plain()));
                }
            }
        }
        if reading.judgements.iter().any(Option::is_some) {
            self.coverage.read_by = Some(reading.model.clone());
        }
        self.explain_what_is_left(&pending, reading, is_unsure);
        self.refresh();
        cited
    }

    fn count_as_read(&mut self, standing: &mut Standing, judgement: &Judgement) {
        let counts = &mut self.coverage.crossings;
        if *standing == Standing::Settled {
            return;
        }
        *counts.of(*standing) -= 1;
        if matches!(judgement, Judgement::Unsure) {
            (counts.open, *standing) = (counts.open + 1, Standing::Open);
        } else {
            (counts.read, *standing) = (counts.read + 1, Standing::Settled);
        }
    }

    /// Returns whether it is reported. A race that the rules found, or the model already, is reported once.
    fn add_finding(&mut self, mut finding: Finding, manifest: &Manifest) -> bool {
        let culprits = |finding: &'_ Finding| -> BTreeSet<(String, String)> {
            let calls = finding.tool_calls_involved.iter().filter(|call| call.at_fault);
            calls.map(|call| (call.trace_id.clone(), call.tool_call_id.clone())).collect()
        };
        let own = culprits(&finding);
        let tells_of_it = |known: &Finding| {
            let is_race = known.severity >= Severity::Medium && known.kind != Kind::WriteWithoutRead;
            (is_race || known.kind == finding.kind) && !culprits(known).is_disjoint(&own)
        };
        if self.findings.iter().any(tells_of_it) {
            return false;
        }
        if self.coverage.risk_level == RiskLevel::High && finding.severity < Severity::High {
            self.summary.held_back += 1;
            return false;
        }
        finding.suppressed = finding.suppression(manifest, self.analysis_timestamp.date_naive());
        self.findings.push(finding);
        true
    }

    fn explain_what_is_left(&mut self, pending: &PendingQuestions, reading: &ModelJudgements, is_unsure: bool) {
        let model = one_line(&reading.model, 60);
        let unsure = is_unsure.then(|| format!("The model {model} was unsure."));
        let why = Vec::from_iter(unsure.iter().chain(&reading.why_unread).map(String::as_str)).join(" ");
        let why = if why.is_empty() {
            format!("There were more than the model {model} had the tokens to read.")
        } else {
            why
        };

        let coverage = &mut self.coverage;
        coverage.gaps.retain(|gap| gap.kind != GapKind::OpenCrossing);
        coverage.gaps.extend(pending.gap(coverage.crossings.open, Some(&why)));
        if coverage.crossings.open == 0 && (is_unsure || reading.why_unread.is_some()) {
            let is_left =
                |(_, judgement): &(_, &Option<Judgement>)| matches!(judgement, None | Some(Judgement::Unsure));
            let left = Vec::from_iter(pending.questions.iter().zip(&reading.judgements).filter(is_left));
            let mut covered = left.iter().flat_map(|(question, _)| &question.covers);
            let inconclusive = is_unsure || covered.any(|&place| pending.listed[place].standing == Standing::Guessed);
            let cause = format!("Only the rules judged {} of calls. {why}", count(left.len(), "group"));
            let fix = "`racemark doctor` tries the model, and `max_detect_tokens` sets how much it reads.";
            coverage.gaps.push(Gap {
                count: left.len(),
                inconclusive,
                ..Gap::new(GapKind::NotReadByModel, cause, fix)
            });
        }
        coverage.gaps.sort_by_key(|gap| (!gap.inconclusive, gap.kind));
    }
}

impl Claim {
    /// The calls that it blames or quotes, in order.
    pub(crate) fn witness<'q>(&self, question: &'q Question) -> Vec<&'q ShownCall> {
        let is_quoted = |call: &ShownCall| self.quotes.iter().any(|quote| quote.tool_call_id == call.id);
        question.calls.iter().filter(|call| self.tool_call_ids.contains(&call.id) || is_quoted(call)).collect()
    }

    /// Whether it quotes this call's result as showing the harm, and the calls at fault were over by then.
    fn shows_harm(&self, call: &ShownCall, witness: &[&ShownCall]) -> bool {
        let is_quoted = |quote: &Quote| quote.shows_harm && quote.tool_call_id == call.id && quote.is_in(&call.result);
        let blamed = |other: &&&ShownCall| other.id != call.id && self.tool_call_ids.contains(&other.id);
        let is_last = witness.iter().skip_while(|other| other.id != call.id).filter(blamed).count() == 0;
        let earlier: Vec<_> = witness.iter().filter(blamed).collect();
        let enough = if self.tool_call_ids.contains(&call.id) { 2 } else { 1 };
        let are_over = earlier.iter().all(|other| other.end.zip(call.start).is_none_or(|(end, start)| end <= start));
        self.quotes.iter().any(is_quoted) && is_last && earlier.len() >= enough && are_over
    }

    fn finding(&self, question: &Question, witness: &[&ShownCall], model: &str) -> Finding {
        let involved = |call: &&ShownCall| {
            let shows_harm = self.shows_harm(call, witness);
            let at_fault = self.tool_call_ids.contains(&call.id) && !call.is_known_read && !shows_harm;
            InvolvedCall { remark: shows_harm.then(|| "shows the harm".to_owned()), ..involved(call, at_fault) }
        };
        let calls: Vec<InvolvedCall> = witness.iter().map(involved).collect();
        let culprits = || calls.iter().filter(|call| call.at_fault);
        let tools: BTreeSet<&str> = culprits().map(|call| call.tool_name.as_str()).collect();
        let record = question.record.as_ref().or_else(|| self.shared_record(witness));
        let tool = || tools.first().copied().unwrap_or("*").to_owned();
        let pattern = record.map_or_else(tool, Record::pattern);
        let ids = culprits().flat_map(|call| [&call.session, &call.trace_id, &call.tool_call_id]).map(String::as_str);
        // On one line, a description cannot pass for another part of the note.
        let plain = |text: &str| one_line(text, usize::MAX);
        Finding {
            finding_id: digest([self.kind.name(), &pattern].into_iter().chain(ids), 8),
            fingerprint: digest([self.kind.name(), &pattern].into_iter().chain(tools.iter().copied()), 4),
            kind: self.kind,
            related_kinds: Vec::new(),
            race_type: self.race_type,
            severity: if calls.iter().any(|call| call.remark.is_some()) { Severity::High } else { Severity::Medium },
            evidence: Evidence::Possible,
            relevance: question.relevance,
            affected_resource: record.map_or_else(tool, Record::name),
            resource_pattern: pattern.clone(),
            inferred: false,
            assumptions: Vec::new(),
            summary: plain(&self.observed_behavior),
            further_mutations: 0,
            wider_witness: Vec::new(),
            timeline_description: plain(&self.timeline_description),
            expected_behavior: plain(&self.expected_behavior),
            observed_behavior: plain(&self.observed_behavior),
            impact_assessment: plain(&self.impact_assessment),
            recommendation: plain(&self.recommendation),
            safeguards: Safeguards { version: Safeguard::Unknown, idempotency_key: Safeguard::Unknown },
            serial_check: None,
            repair: None,
            code_location: None,
            suppressed: None,
            found_by: model.to_owned(),
            explained_by: model.to_owned(),
            model_explanation: None,
            tool_calls_involved: calls,
        }
    }

    /// The value that most of the witness holds. Among equals, one that looks like an id, and then the first.
    fn shared_record<'q>(&self, witness: &[&'q ShownCall]) -> Option<&'q Record> {
        let holds = |call: &&&ShownCall, record: &Record| call.records.iter().any(|own| own.value == record.value);
        let holders = |record: &Record| witness.iter().filter(|call| holds(call, record)).count();
        let blamed = witness.iter().filter(|call| self.tool_call_ids.contains(&call.id));
        let records = blamed.flat_map(|call| call.records.iter().enumerate());
        let best = records.max_by_key(|&(place, record)| {
            (holders(record), !record.value.contains(' '), record.looks_like_id, Reverse(place))
        });
        best.map(|(_, record)| record)
    }
}

impl Quote {
    /// Whether its text is in `value`, whatever the spacing, quotation marks and escapes of either.
    pub(crate) fn is_in(&self, value: &Value) -> bool {
        let bare = |text: &str| {
            let text = text.replace("\\u003c", "<").replace("\\u003e", ">");
            let text = ["\\n", "\\t", "\\r"].iter().fold(text, |text, escape| text.replace(escape, ""));
            text.replace(|c: char| c.is_whitespace() || "\\\"'".contains(c), "")
        };
        let quote = bare(&self.text);
        !quote.is_empty() && bare(&value.to_string()).contains(&quote)
    }
}

fn involved(call: &ShownCall, at_fault: bool) -> InvolvedCall {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let arguments = if call.args.is_null() { String::new() } else { text(&call.args) };
    let action = match &call.error {
        Some(error) => format!("failed: {error}"),
        None if at_fault => format!("sent {arguments}"),
        None => format!("got {}", text(&call.result)),
    };
    InvolvedCall {
        tool_call_id: call.call_id.clone(),
        tool_name: call.tool.clone(),
        timestamp: call.start,
        end_timestamp: call.end,
        operation: if at_fault { Operation::Update } else { Operation::Read },
        arguments_summary: one_line(&arguments, MAX_ARGUMENT_CHARS),
        trace_id: call.trace_id.clone(),
        span_id: call.span_id.clone(),
        session: call.session.clone(),
        service: call.service.clone(),
        version: call.version.clone(),
        project_id: call.project_id.clone(),
        actor: call.actor.clone(),
        action: one_line(&action, MAX_ACTION_CHARS),
        at_fault,
        outside_change: call.is_outside_change,
        remark: None,
    }
}
