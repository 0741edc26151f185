//! The note: what on-call reads on a phone. Its first two lines are enough to act on.

use super::cause::cause_link;
use super::groups::{FindingGroup, groups, listed};
use super::lead::Lead;
use super::{Finding, Gap, GapKind, ModelExplanation, NamedRecord, Report, phrases};
use crate::analysis::detect::count;
use crate::analysis::trace::text::one_line;

const MAX_SENTENCE_CHARS: usize = 700;
const SHORT_SENTENCE_CHARS: usize = 200;
const MAX_OTHER_CAUSES: usize = 5;

/// A report in the parts of a note. Every part is plain text on one line, for each sink to escape and lay out.
#[derive(Debug, Default)]
pub(crate) struct Note {
    /// With the marker if it has one, by which a note that was already posted is found again.
    pub(crate) headline: String,
    pub(crate) lead: Option<String>,
    /// The calls behind the headline, in columns.
    pub(crate) calls: Vec<String>,
    pub(crate) fix: Option<String>,
    /// A model's account, named as such. No other part has a model's words without a label of its own.
    pub(crate) explanation: Option<String>,
    pub(crate) other_findings: Vec<String>,
    /// What was checked, and what was not.
    pub(crate) coverage: String,
    /// Where every record of the leading fault is listed, if it has several.
    pub(crate) cause_link: Option<String>,
    pub(crate) link: Option<String>,
}

impl Note {
    pub(crate) fn new(report: &Report, key: Option<&str>, link: Option<&str>) -> Self {
        let lead = report.lead();
        let causes = groups(report.active_findings().filter(|finding| !report.is_rejected(finding)));
        let own_cause =
            causes.iter().find(|cause| lead.finding().is_some_and(|it| it.fingerprint == cause.first.fingerprint));
        let note = match (lead, own_cause) {
            (Lead::Unlinked(finding), Some(cause)) => Self::of_unlinked_cause(report, finding, cause),
            (Lead::Linked(finding) | Lead::Unlinked(finding), _) => Self::of_finding(report, finding),
            (Lead::Unharmed(records), _) => Self::of_unharmed(records),
            (Lead::Inconclusive(gap), _) => Self::of_blind_spot(report, gap),
            (Lead::Nothing, _) => Self::of_nothing(report),
        };
        let note = Self {
            other_findings: other_findings(report, lead, &causes).into_iter().chain(report.remarks()).collect(),
            coverage: coverage(report, lead),
            cause_link: own_cause
                .filter(|cause| cause.extent_beyond(cause.first).is_some())
                .and_then(|cause| cause_link(link?, &cause.first.fingerprint)),
            link: link.map(str::to_owned),
            ..note
        };
        key.into_iter().fold(note, Self::marked)
    }

    pub(crate) fn headline(report: &Report) -> String {
        Self::new(report, None, None).headline
    }

    fn of_finding(report: &Report, finding: &Finding) -> Self {
        let ((summary, fix), review) = (report.words_for(finding), report.review_of(finding));
        let review = review.map(|review| sentence(&review.sentence()));
        if report.is_rejected(finding) {
            let headline = format!("Rejected in review: {}", finding.title());
            return Self { headline, lead: review, calls: phrases::call_table(finding), ..Self::default() };
        }
        // What a reviewer has corrected, the model's account may contradict.
        let is_edited = summary != finding.summary || fix != finding.recommendation;
        let advice = review.unwrap_or_else(|| "Review the evidence before repairing data.".into());
        Self {
            headline: finding.title(),
            lead: Some(
                Vec::from_iter([sentence(summary)].into_iter().chain(day_if_not_the_incidents(report, finding)))
                    .join(" "),
            ),
            calls: phrases::call_table(finding),
            fix: Some(format!("Fix: {} {advice}", sentence(fix))),
            explanation: finding.model_explanation.as_ref().filter(|_| !is_edited).map(model_paragraph),
            ..Self::default()
        }
    }

    /// Its headline names no record, since that would be repaired for nothing.
    fn of_unlinked_cause(report: &Report, example: &Finding, cause: &FindingGroup) -> Self {
        let note = Self::of_finding(report, example);
        let (record, account) = (listed(&[&example.affected_resource]), note.lead.clone().unwrap_or_default());
        let unseen = report.coverage.gaps.iter().filter(|gap| gap.kind == GapKind::RecordNotFound);
        let unseen = String::from_iter(unseen.map(|gap| sentence(&gap.cause) + " "));
        Self {
            headline: format!("{}, not linked to this incident", cause.title()),
            lead: Some(format!(
                "{unseen}Nothing in the incident points at this fault, so it may be unrelated. \
                 An example, on {record}: {account}"
            )),
            ..note
        }
    }

    fn of_unharmed(records: &[NamedRecord]) -> Self {
        let names = names_of(records);
        let calls = count(records.iter().map(|record| record.calls).sum(), "tool call");
        let (headline, lead) = match records.iter().map(|record| record.held_back).sum() {
            0 => (
                format!("No race found on {names}"),
                format!("{calls} touched {names}, and none raced or wrote from stale state."),
            ),
            held_back => (
                format!("Nothing to report on {names} at this risk level"),
                format!("{calls} touched {names}. A lower `risk_level` shows {}.", count(held_back, "lesser finding")),
            ),
        };
        Self { headline, lead: Some(lead), ..Self::default() }
    }

    fn of_blind_spot(report: &Report, gap: &Gap) -> Self {
        let headline = match report.coverage.records.as_slice() {
            [] => "Inconclusive: could not tell whether tool calls raced".to_owned(),
            records => format!("Inconclusive: could not tell whether tool calls raced on {}", names_of(records)),
        };
        Self { headline, lead: Some(sentence(&format!("{} {}", phrases::cause(gap), gap.cure))), ..Self::default() }
    }

    fn of_nothing(report: &Report) -> Self {
        let headline = if !report.findings.is_empty() {
            "No new race found"
        } else if !report.intent_mismatches.is_empty() {
            "No race, but an agent may not have done what it said"
        } else if report.summary.held_back > 0 {
            "Nothing to report at this risk level"
        } else {
            "Clean: no tool calls raced or wrote from stale state"
        };
        Self { headline: headline.to_owned(), ..Self::default() }
    }

    /// The note with its marker.
    pub(crate) fn marked(self, key: &str) -> Self {
        Self { headline: format!("[racemark:{key}] {}", self.headline), ..self }
    }

    /// Changes every part that may hold trace text, which is all but the links.
    pub(crate) fn map_text(mut self, change: impl Fn(&str) -> String) -> Self {
        let Self { headline, lead, calls, explanation, fix, other_findings, coverage, cause_link: _, link: _ } =
            &mut self;
        let parts = [headline, coverage].into_iter().chain(lead).chain(calls).chain(explanation).chain(fix);
        parts.chain(other_findings).for_each(|part| *part = change(part));
        self
    }

    /// Each with its label.
    pub(crate) fn links(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let links = [("Every damaged record", &self.cause_link), ("Evidence", &self.link)];
        links.into_iter().filter_map(|(label, link)| Some((label, link.as_ref()?)))
    }

    /// The note as plain text.
    pub(crate) fn text(self, max_bytes: usize) -> String {
        self.fit(max_bytes, Self::whole_text)
    }

    /// The note as `render` lays it out. If that is too long, the parts that matter least go first.
    pub(crate) fn fit(mut self, max_bytes: usize, render: impl Fn(&Self) -> String) -> String {
        let cuts: [fn(&mut Self); 6] = [
            |note| note.explanation = None,
            |note| note.other_findings.truncate(1),
            |note| note.calls.clear(),
            |note| note.fix = None,
            |note| note.coverage = one_line(&note.coverage, SHORT_SENTENCE_CHARS),
            |note| note.lead = note.lead.as_ref().map(|lead| one_line(lead, SHORT_SENTENCE_CHARS)),
        ];
        let mut text = render(&self);
        for cut in cuts {
            if text.len() > max_bytes {
                cut(&mut self);
                text = render(&self);
            }
        }
        text.truncate(text.floor_char_boundary(max_bytes));
        text
    }

    fn whole_text(&self) -> String {
        let links = Vec::from_iter(self.links().map(|(label, link)| format!("{label}: {link}")));
        let paragraphs: [Vec<&String>; 5] = [
            std::iter::once(&self.headline).chain(&self.lead).collect(),
            self.calls.iter().collect(),
            self.fix.iter().chain(&self.explanation).collect(),
            self.other_findings.iter().collect(),
            std::iter::once(&self.coverage).filter(|coverage| !coverage.is_empty()).chain(&links).collect(),
        ];
        let paragraphs = paragraphs.iter().filter(|lines| !lines.is_empty());
        let paragraphs: Vec<String> =
            paragraphs.map(|lines| lines.iter().map(|line| line.as_str()).collect::<Vec<_>>().join("\n")).collect();
        paragraphs.join(if self.calls.is_empty() && self.other_findings.is_empty() { "\n" } else { "\n\n" })
    }
}

fn sentence(text: &str) -> String {
    one_line(text, MAX_SENTENCE_CHARS)
}

fn model_paragraph(model: &ModelExplanation) -> String {
    let account = sentence(&format!("{} {}", model.observed_behavior, model.impact_assessment));
    format!("{}: {account} It suggests: {}", model.label(), sentence(&model.recommendation))
}

fn names_of(records: &[NamedRecord]) -> String {
    listed(&Vec::from_iter(records.iter().map(|record| record.name.as_str())))
}

fn searched_back(records: &[NamedRecord]) -> Option<String> {
    let from = records.iter().find_map(|record| record.searched_from)?;
    let searched = records.iter().filter(|record| record.searched_from.is_some());
    let names = listed(&Vec::from_iter(searched.map(|record| record.name.as_str())));
    Some(format!("Searched for {names} back to {} UTC.", from.format("%-d %b %H:%M")))
}

/// The calls have times alone, and a record's fault may be days older than its incident.
fn day_if_not_the_incidents(report: &Report, finding: &Finding) -> Option<String> {
    let (time, end) =
        finding.time_of_fault().zip(report.coverage.to).filter(|_| !report.coverage.sources.is_empty())?;
    let is_recent = [end, report.analysis_timestamp].iter().all(|other| other.date_naive() == time.date_naive());
    (!is_recent).then(|| format!("This was on {}.", time.format("%-d %b")))
}

/// How far the leading fault went, and a line for each other cause.
fn other_findings(report: &Report, lead: Lead, causes: &[FindingGroup]) -> Vec<String> {
    let told = lead.finding();
    let is_leading = |cause: &&FindingGroup| told.is_some_and(|told| told.fingerprint == cause.first.fingerprint);
    let (leading, others): (Vec<_>, Vec<_>) = causes.iter().partition(is_leading);
    let mut lines = Vec::from_iter(leading.first().zip(told).and_then(|(cause, told)| cause.extent_beyond(told)));
    if !others.is_empty() {
        let heading = if told.is_some() { "Other faults" } else { "Faults that nothing in the incident points at" };
        lines.push(format!("{heading}:"));
    }
    lines.extend(others.iter().take(MAX_OTHER_CAUSES).map(|cause| format!("- {}", cause.line())));
    if others.len() > MAX_OTHER_CAUSES {
        lines.push(format!("- and {} more", others.len() - MAX_OTHER_CAUSES));
    }
    let is_untold = |finding: &&Finding| told.is_none_or(|told| told.finding_id != finding.finding_id);
    let rejected = report.active_findings().filter(is_untold).filter(|finding| report.is_rejected(finding));
    let rejected = Vec::from_iter(rejected.map(|finding| finding.affected_resource.as_str()));
    lines.extend((!rejected.is_empty()).then(|| format!("Rejected in review: {}.", listed(&rejected))));
    lines
}

fn coverage(report: &Report, lead: Lead) -> String {
    let is_told = |gap: &Gap| match lead {
        Lead::Inconclusive(told) => told == gap,
        Lead::Unlinked(finding) => gap.kind == GapKind::RecordNotFound && !report.is_rejected(finding),
        _ => false,
    };
    let suppressed = report.findings.len() - report.active_findings().count();
    let gaps = report.coverage.gaps.iter().filter(|gap| !is_told(gap)).map(phrases::cause);
    let sentences = std::iter::once(phrases::checked(report))
        .chain(searched_back(&report.coverage.records))
        .chain(phrases::held_back(&report.summary, &report.coverage))
        .chain((suppressed > 0).then(|| format!("The manifest suppresses {}.", count(suppressed, "known finding"))))
        .chain(gaps)
        .chain(lead.finding().and_then(phrases::inferred));
    sentence(&sentences.collect::<Vec<_>>().join(" "))
}
