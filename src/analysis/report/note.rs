//! The note: what on-call reads on a phone. Its first two lines are enough to act on.

use super::{Finding, Gap, ModelExplanation, Relevance, Report, phrases};
use crate::analysis::detect::count;
use crate::analysis::trace::text::one_line;

const MAX_SENTENCE_CHARS: usize = 700;
const SHORT_SENTENCE_CHARS: usize = 200;
const MAX_OTHER_FINDINGS: usize = 5;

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
    pub(crate) link: Option<String>,
}

impl Note {
    pub(crate) fn new(report: &Report, key: Option<&str>, link: Option<&str>) -> Self {
        let linked = report.active_findings().filter(|finding| finding.relevance == Relevance::Linked);
        let first = linked.min_by_key(|finding| report.is_rejected(finding));
        let blind_spot = report.coverage.gaps.iter().find(|gap| gap.inconclusive).filter(|_| first.is_none());
        let note =
            first.map_or_else(|| Self::without_finding(report, blind_spot), |first| Self::of_finding(report, first));
        let note = Self {
            other_findings: other_findings(report, first).into_iter().chain(report.remarks()).collect(),
            coverage: coverage(report, first, blind_spot),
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
            lead: Some(sentence(summary)),
            calls: phrases::call_table(finding),
            fix: Some(format!("Fix: {} {advice}", sentence(fix))),
            explanation: finding.model_explanation.as_ref().filter(|_| !is_edited).map(model_paragraph),
            ..Self::default()
        }
    }

    fn without_finding(report: &Report, blind_spot: Option<&Gap>) -> Self {
        let nearby = report.active_findings().count();
        let headline = match (blind_spot, nearby) {
            (Some(_), _) => "Inconclusive: could not tell whether tool calls raced".to_owned(),
            (None, 1..) => format!("No race in what this incident names, but {} nearby", count(nearby, "finding")),
            (None, 0) if !report.findings.is_empty() => "No new race found".to_owned(),
            (None, 0) if !report.intent_mismatches.is_empty() => {
                "No race, but an agent may not have done what it said".to_owned()
            }
            (None, 0) if report.summary.held_back > 0 => "Nothing to report at this risk level".to_owned(),
            (None, 0) => "Clean: no tool calls raced or wrote from stale state".to_owned(),
        };
        Self {
            headline,
            lead: blind_spot.map(|gap| sentence(&format!("{} {}", phrases::cause(gap), gap.cure))),
            ..Self::default()
        }
    }

    /// The note with its marker.
    pub(crate) fn marked(self, key: &str) -> Self {
        Self { headline: format!("[racemark:{key}] {}", self.headline), ..self }
    }

    /// Changes every part that may hold trace text, which is all but the link.
    pub(crate) fn map_text(mut self, change: impl Fn(&str) -> String) -> Self {
        let Self { headline, lead, calls, explanation, fix, other_findings, coverage, link: _ } = &mut self;
        let parts = [headline, coverage].into_iter().chain(lead).chain(calls).chain(explanation).chain(fix);
        parts.chain(other_findings).for_each(|part| *part = change(part));
        self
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
        let link = self.link.as_ref().map(|link| format!("Evidence: {link}"));
        let paragraphs: [Vec<&String>; 5] = [
            std::iter::once(&self.headline).chain(&self.lead).collect(),
            self.calls.iter().collect(),
            self.fix.iter().chain(&self.explanation).collect(),
            self.other_findings.iter().collect(),
            std::iter::once(&self.coverage).filter(|coverage| !coverage.is_empty()).chain(&link).collect(),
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

fn other_findings(report: &Report, first: Option<&Finding>) -> Vec<String> {
    let others = || report.active_findings().filter(|finding| first.is_none_or(|first| !std::ptr::eq(first, *finding)));
    let line = |finding: &Finding| {
        let place = if finding.relevance == Relevance::Background { ", nearby" } else { "" };
        let review = report.review_of(finding).map(|review| format!(", {}ed in review", review.decision.name()));
        format!("- {}{place}{}", finding.title(), review.unwrap_or_default())
    };
    let number = others().count();
    let heading = (number > 0)
        .then(|| format!("Also found: {}.", count(number, if first.is_some() { "more finding" } else { "finding" })));
    let rest = (number > MAX_OTHER_FINDINGS).then(|| format!("- and {} more", number - MAX_OTHER_FINDINGS));
    heading.into_iter().chain(others().take(MAX_OTHER_FINDINGS).map(line)).chain(rest).collect()
}

fn coverage(report: &Report, first: Option<&Finding>, already_told: Option<&Gap>) -> String {
    let suppressed = report.findings.len() - report.active_findings().count();
    let gaps = report.coverage.gaps.iter().filter(|gap| Some(*gap) != already_told).map(phrases::cause);
    let sentences = std::iter::once(phrases::checked(report))
        .chain(phrases::held_back(&report.summary, &report.coverage))
        .chain((suppressed > 0).then(|| format!("The manifest suppresses {}.", count(suppressed, "known finding"))))
        .chain(gaps)
        .chain(first.and_then(phrases::inferred));
    sentence(&sentences.collect::<Vec<_>>().join(" "))
}
