//! What the service adds to a report beside the detector's findings.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Regression, Report};
use crate::analysis::trace::text::one_line;

const MAX_QUOTE_CHARS: usize = 160;
const MAX_OF_EACH_IN_NOTE: usize = 3;

/// A finding that a sweep had already made on one of the incident's resources.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct EarlierFinding {
    /// Its id.
    pub finding_id: String,
    /// Its kind.
    pub kind: Kind,
    /// The resource, as this incident knows it.
    pub resource: String,
    /// When the sweep found it.
    pub found_at: DateTime<Utc>,
    /// The sweep's investigation, which has the evidence.
    pub investigation_id: String,
    /// The model that found it, unless the rules did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

/// A model's opinion that an agent did something other than it said. Its quotes are checked; its judgement is not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IntentMismatch {
    /// The trace that holds the write.
    pub trace_id: String,
    /// The write.
    pub tool_call_id: String,
    /// Its tool.
    pub tool_name: String,
    /// From the agent's plan or reasoning, word for word.
    pub said: String,
    /// From the write's arguments or result, or from what was read back, word for word.
    pub did: String,
    /// Why the model thinks that they disagree.
    pub explanation: String,
    /// The model's name.
    pub judged_by: String,
}

impl IntentMismatch {
    pub(crate) fn sentence(&self) -> String {
        let [said, tool, did] = [&self.said, &self.tool_name, &self.did].map(|text| one_line(text, MAX_QUOTE_CHARS));
        let quotes = if said.is_empty() {
            format!("{tool} did not do what the agent said")
        } else {
            format!("the agent said \"{said}\", but {tool} shows \"{did}\"")
        };
        format!("Model-judged, not proven: {quotes}.")
    }
}

impl Report {
    /// A sentence for each, for a note.
    pub(super) fn remarks(&self) -> impl Iterator<Item = String> {
        let earlier = self.earlier_findings.iter().take(MAX_OF_EACH_IN_NOTE).map(|earlier| {
            let (time, resource) =
                (earlier.found_at.format("%Y-%m-%d %H:%M"), one_line(&earlier.resource, MAX_QUOTE_CHARS));
            let by =
                earlier.model.iter().map(|model| format!(" (possible, found by the model {})", one_line(model, 60)));
            format!(
                "A sweep had found this at {time} UTC: {} on {resource}{}.",
                earlier.kind.label(),
                String::from_iter(by)
            )
        });
        let regressions = self.regressions.iter().take(MAX_OF_EACH_IN_NOTE).map(Regression::sentence);
        regressions
            .chain(earlier)
            .chain(self.intent_mismatches.iter().take(MAX_OF_EACH_IN_NOTE).map(IntentMismatch::sentence))
    }
}
