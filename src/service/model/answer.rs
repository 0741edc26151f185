//! A model's answer: the checks that it must pass, and the only addition that it can make.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::Doubt;
use super::evidence::{Evidence, PromptInput};
use super::grounding::{pattern, words};
use super::prompt::Purpose;
use super::run::Task;
use super::schema::{self, Faults, none_of};
use crate::analysis::report::{ModelExplanation, Report};
use crate::analysis::trace::text::one_line;

/// How models write `null` in words: the whole text, or its first sentence.
static NO_DOUBT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)^\W*(?:no\W*$|$|(?:there (?:is|are) |i (?:have|see) )?",
        r"(?:none|null|nil|nothing|false|n/?a|not applicable|no (?:\w+ )?(?:doubts?|concerns?|reasons? to doubt))",
        r"(?:\W*$|\s*[.;:,(–—]| - | (?:about|found|identified|noted|here|that|(?:this|the) finding)\b))",
    ))
});

/// "No doubt, but ..." is one.
static RESERVATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(?:but|however|although|though|except|apart from|other than)\b"));

/// An answer that has passed every check.
#[derive(Deserialize)]
pub(super) struct CheckedExplanation {
    findings: Vec<Entry>,
}

/// What it says of one finding.
#[derive(Clone, Deserialize)]
pub(super) struct Entry {
    finding_id: String,
    tool_call_ids: Vec<String>,
    timeline_description: String,
    expected_behavior: String,
    observed_behavior: String,
    impact_assessment: String,
    recommendation: String,
    doubt: Option<String>,
}

impl Task for PromptInput<'_> {
    const PURPOSE: Purpose = Purpose::Race;
    const ATTEMPTS: usize = 2;
    type Shown = Evidence;
    type Answer = CheckedExplanation;

    fn select(&self, tokens: u32, instructions: &str) -> Option<(Value, Evidence)> {
        self.fit(tokens, instructions)
    }

    fn check(&self, text: &str, evidence: &Evidence) -> Result<CheckedExplanation, Faults> {
        let answer: CheckedExplanation = schema::RACE.read(text)?;
        let of_each = answer.findings.iter().flat_map(|entry| entry.faults(evidence));
        none_of(answer.miscounts(evidence).chain(of_each))?;
        Ok(answer)
    }
}

impl CheckedExplanation {
    fn miscounts(&self, evidence: &Evidence) -> impl Iterator<Item = String> {
        evidence.keys().filter_map(|id| {
            let count = self.findings.iter().filter(|entry| entry.finding_id == *id).count();
            (count != 1).then(|| format!("Finding {id} must be explained once, not {count} times"))
        })
    }

    pub fn about(&self, finding_id: &str) -> Option<&Entry> {
        self.findings.iter().find(|entry| entry.finding_id == finding_id)
    }
}

impl Entry {
    /// Adds the model's words to their finding, and returns its doubt.
    pub fn apply(&self, report: &mut Report, model: &str) -> Option<Doubt> {
        // On one line, a description cannot pass for another part of the note.
        let plain = |text: &str| one_line(text, usize::MAX);
        for finding in report.findings.iter_mut().filter(|finding| finding.finding_id == self.finding_id) {
            finding.model_explanation = Some(ModelExplanation {
                model: model.to_owned(),
                timeline_description: plain(&self.timeline_description),
                expected_behavior: plain(&self.expected_behavior),
                observed_behavior: plain(&self.observed_behavior),
                impact_assessment: plain(&self.impact_assessment),
                recommendation: plain(&self.recommendation),
            });
        }
        Some(Doubt { finding_id: self.finding_id.clone(), reason: plain(self.doubt()?) })
    }

    /// Every word that it has.
    pub fn words(&self) -> Vec<String> {
        self.prose().into_iter().flat_map(|(_, prose)| words(prose)).collect()
    }

    fn doubt(&self) -> Option<&str> {
        self.doubt.as_deref().filter(|doubt| is_doubt(doubt))
    }

    fn prose(&self) -> [(&'static str, &str); 6] {
        [
            ("timeline_description", &self.timeline_description),
            ("expected_behavior", &self.expected_behavior),
            ("observed_behavior", &self.observed_behavior),
            ("impact_assessment", &self.impact_assessment),
            ("recommendation", &self.recommendation),
            ("doubt", self.doubt().unwrap_or_default()),
        ]
    }

    fn faults(&self, evidence: &Evidence) -> Faults {
        let Some(allowed) = evidence.get(&self.finding_id) else {
            return vec![format!("There is no finding {:?} in the evidence", self.finding_id)];
        };
        let unknown_calls = self.tool_call_ids.iter().filter(|id| !allowed.call_ids.contains(*id));
        let mut faults = Vec::from_iter(unknown_calls.map(|id| format!("There is no tool call {id:?} in its finding")));
        for (field, prose) in self.prose() {
            faults.extend(allowed.grounds.faults(field, prose));
        }
        faults
    }
}

fn is_doubt(text: &str) -> bool {
    !NO_DOUBT.is_match(text) || RESERVATION.is_match(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_no_doubt() {
        for text in [
            "",
            " - ",
            "None",
            "null",
            "N/A",
            "No.",
            "\"none\"",
            "None. The calls prove it.",
            "No doubts.",
            "There is no doubt about this finding.",
            "I see no concrete reason to doubt the finding",
            "None identified",
        ] {
            assert!(!is_doubt(text), "{text}");
        }
        for text in [
            "None of the writes changed the count.",
            "No, the two are one sale.",
            "No evidence shows that the write was lost.",
            "No doubt, but the 97 may be a recount.",
            "Nothing was overwritten.",
            "False positive: it is a recount.",
        ] {
            assert!(is_doubt(text), "{text}");
        }
    }
}
