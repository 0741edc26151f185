//! What was asked of a model and what came of it, for the audit log.

use serde::{Deserialize, Serialize};

use super::Usage;

/// One run of a model over a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// How it ended.
    pub outcome: Outcome,
    /// Each request in turn.
    pub attempts: Vec<Attempt>,
    /// The findings that the model questioned.
    pub doubts: Vec<Doubt>,
    /// The ids of the findings that another run had already asked about, and this one did not.
    pub shared: Vec<String>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// There was nothing to explain, so the model was not asked.
    NoFindings,
    /// The day's tokens are spent, or no finding fits a prompt, so the model was not asked.
    OverBudget,
    /// An answer passed every check.
    Explained,
    /// No answer did.
    Failed,
}

/// One request to a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// The model's configured name.
    pub model: String,
    /// The templates' declared version and a digest of their text.
    pub prompt_version: String,
    /// Exactly what the model wrote, if it wrote anything.
    pub raw_answer: Option<String>,
    /// Why the answer was not used. Empty if it was.
    pub errors: Vec<String>,
    /// As the provider counted them, or else estimated.
    pub tokens: Usage,
    /// The provider's id for the request.
    pub request_id: Option<String>,
}

/// A model's reason to think a finding wrong. The finding stands until a person has looked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    /// The finding in question.
    pub finding_id: String,
    /// In the model's words, checked like the rest of its answer.
    pub reason: String,
}

impl Explanation {
    pub(super) fn new(outcome: Outcome) -> Self {
        Self { outcome, attempts: Vec::new(), doubts: Vec::new(), shared: Vec::new() }
    }

    /// The tokens that the run used.
    pub fn tokens(&self) -> u64 {
        self.attempts.iter().map(|attempt| attempt.tokens.total()).sum()
    }

    /// Why a person should look, if one should. It quotes no rejected answer, so it is fit to send to a sink.
    pub fn review(&self) -> Option<String> {
        if self.outcome == Outcome::Failed {
            return Some("The model gave no usable answer, so the note has only the detector's words.".into());
        }
        let doubts = self.doubts.iter().map(|doubt| format!("The model doubts {}: {}", doubt.finding_id, doubt.reason));
        doubts.reduce(|all, next| format!("{all} {next}"))
    }
}
