//! What a person decided about a finding. It is kept beside the finding, which never changes.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Finding, Report};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Review {
    pub(crate) id: String,
    pub(crate) decision: Decision,
    pub(crate) reviewer: String,
    pub(crate) decided_at: DateTime<Utc>,
    #[serde(flatten)]
    pub(crate) words: Words,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Decision {
    Accept,
    /// Accepted, in the reviewer's own words.
    Edit,
    Reject,
}

/// What the reviewer wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Words {
    pub(crate) comment: Option<String>,
    /// In place of the finding's.
    pub(crate) summary: Option<String>,
    /// In place of the finding's.
    pub(crate) recommendation: Option<String>,
}

impl Decision {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }
}

impl Review {
    /// Such as `Rejected by on-call at 2026-03-02 10:31 UTC: The till was replaying a test.`
    pub(crate) fn sentence(&self) -> String {
        let verb = match self.decision {
            Decision::Accept => "Accepted",
            Decision::Edit => "Edited",
            Decision::Reject => "Rejected",
        };
        let ending = self.words.comment.as_ref().map_or_else(|| ".".to_owned(), |comment| format!(": {comment}"));
        format!("{verb} by {} at {} UTC{ending}", self.reviewer, self.decided_at.format("%Y-%m-%d %H:%M"))
    }
}

impl Report {
    pub(crate) fn with_reviews(self, reviews: BTreeMap<String, Review>) -> Self {
        Self { reviews, ..self }
    }

    /// The latest decision on a finding.
    pub(crate) fn review_of(&self, finding: &Finding) -> Option<&Review> {
        self.reviews.get(&finding.finding_id)
    }

    pub(crate) fn is_rejected(&self, finding: &Finding) -> bool {
        self.review_of(finding).is_some_and(|review| review.decision == Decision::Reject)
    }

    /// A finding's summary and fix: a reviewer's where there are any, and otherwise its own.
    pub(crate) fn words_for<'a>(&'a self, finding: &'a Finding) -> (&'a str, &'a str) {
        let words = self.review_of(finding).map(|review| &review.words);
        (
            words.and_then(|words| words.summary.as_ref()).unwrap_or(&finding.summary),
            words.and_then(|words| words.recommendation.as_ref()).unwrap_or(&finding.recommendation),
        )
    }
}
