//! What a note's headline is about. On-call will repair the record in it, so that must be the incident's own.

use std::cmp::Reverse;

use super::{Finding, Gap, GapKind, NamedRecord, Relevance, Report, Verdict};
use crate::analysis::trace::text::has_name;

#[derive(Clone, Copy)]
pub(crate) enum Lead<'a> {
    /// It touches a trace, session or record that the incident names.
    Linked(&'a Finding),
    /// The incident's records were seen, and have no finding.
    Unharmed(&'a [NamedRecord]),
    /// The gravest cause, at which nothing in the incident points.
    Unlinked(&'a Finding),
    Inconclusive(&'a Gap),
    Nothing,
}

impl Report {
    pub(crate) fn lead(&self) -> Lead<'_> {
        let gravest = |relevance| {
            let findings = self.active_findings().filter(|finding| finding.relevance == relevance);
            findings.min_by_key(|it| (self.is_rejected(it), Reverse(it.severity), self.place_of_record(it)))
        };
        if let Some(finding) = gravest(Relevance::Linked) {
            return Lead::Linked(finding);
        }

        let (records, mut blind_spots) =
            (&self.coverage.records, self.coverage.gaps.iter().filter(|gap| gap.inconclusive));
        let is_suppressed = self.findings.iter().any(|finding| finding.relevance == Relevance::Linked);
        if !records.is_empty() && !is_suppressed {
            // Calls that cross on other records leave no doubt about these.
            let is_understood = records.iter().all(|record| record.not_understood == 0);
            let doubt = blind_spots.find(|gap| gap.kind != GapKind::OpenCrossing || !is_understood);
            return doubt.map_or(Lead::Unharmed(records), Lead::Inconclusive);
        }
        let missing_clue = blind_spots.clone().find(|gap| gap.kind == GapKind::TraceNotFound);
        match (missing_clue, gravest(Relevance::Background)) {
            (Some(gap), _) => Lead::Inconclusive(gap),
            (None, Some(finding)) => Lead::Unlinked(finding),
            (None, None) => blind_spots.next().map_or(Lead::Nothing, Lead::Inconclusive),
        }
    }

    /// A named session may have harmed other records too, and an incident may mention others after its own.
    fn place_of_record(&self, finding: &Finding) -> usize {
        let records = &self.coverage.records;
        records.iter().position(|record| has_name(&finding.affected_resource, &record.name)).unwrap_or(records.len())
    }
}

impl<'a> Lead<'a> {
    pub(crate) fn finding(self) -> Option<&'a Finding> {
        match self {
            Self::Linked(finding) | Self::Unlinked(finding) => Some(finding),
            Self::Unharmed(_) | Self::Inconclusive(_) | Self::Nothing => None,
        }
    }

    /// Whether the headline stands for this finding too.
    pub(crate) fn is_about(self, finding: &Finding) -> bool {
        match self {
            Self::Linked(_) => finding.relevance == Relevance::Linked,
            Self::Unlinked(lead) => finding.fingerprint == lead.fingerprint,
            Self::Unharmed(_) | Self::Inconclusive(_) | Self::Nothing => false,
        }
    }

    /// The headline in a word.
    pub(crate) fn verdict(self, report: &Report) -> Verdict {
        match self {
            Self::Linked(_) | Self::Unlinked(_) => Verdict::Findings,
            Self::Unharmed(_) => Verdict::Clean,
            Self::Inconclusive(_) => Verdict::Inconclusive,
            Self::Nothing => report.verdict,
        }
    }
}
