//! A model's answer: the checks that it must pass, and the only change that it can make.

use serde::Deserialize;

use super::Doubt;
use super::evidence::{Evidence, Material};
use super::grounding::Grounds;
use super::prompt::Purpose;
use super::run::Task;
use super::schema::{self, Faults, none_of};
use crate::report::Report;
use crate::trace::text::one_line;

/// An answer that has passed every check.
#[derive(Deserialize)]
pub(super) struct Answer {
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

impl Task for Material<'_> {
    const PURPOSE: Purpose = Purpose::Race;
    const ATTEMPTS: usize = 2;
    type Shown = Evidence;
    type Answer = Answer;

    fn select(&self, tokens: u32) -> Option<(String, Evidence)> {
        Evidence::select(self, tokens).map(|evidence| (evidence.json.clone(), evidence))
    }

    fn check(&self, text: &str, evidence: &Evidence) -> Result<Answer, Faults> {
        Answer::check(text, evidence)
    }
}

impl Answer {
    fn check(text: &str, evidence: &Evidence) -> Result<Self, Faults> {
        let answer: Self = schema::RACE.read(text)?;
        let grounds = Grounds::new(&evidence.json, &evidence.published);
        let inventions = answer.findings.iter().flat_map(|entry| entry.inventions(evidence, &grounds));
        none_of(answer.miscounts(evidence).chain(inventions))?;
        Ok(answer)
    }

    fn miscounts(&self, evidence: &Evidence) -> impl Iterator<Item = String> {
        evidence.finding_ids.iter().filter_map(|id| {
            let count = self.findings.iter().filter(|entry| entry.finding_id == *id).count();
            (count != 1).then(|| format!("Finding {id} must be explained once, not {count} times"))
        })
    }

    pub fn about(&self, finding_id: &str) -> Option<&Entry> {
        self.findings.iter().find(|entry| entry.finding_id == finding_id)
    }
}

impl Entry {
    /// Puts the model's words in place of the detector's, and returns its doubt.
    pub fn apply(self, report: &mut Report, model: &str) -> Option<Doubt> {
        // On one line, a description cannot pass for another part of the note.
        let plain = |text: &str| one_line(text, usize::MAX);
        for finding in report.findings.iter_mut().filter(|finding| finding.finding_id == self.finding_id) {
            finding.timeline_description = plain(&self.timeline_description);
            finding.expected_behavior = plain(&self.expected_behavior);
            finding.observed_behavior = plain(&self.observed_behavior);
            finding.impact_assessment = plain(&self.impact_assessment);
            finding.recommendation = plain(&self.recommendation);
            finding.explained_by = model.to_owned();
        }
        let reason = self.doubt.filter(|doubt| !doubt.trim().is_empty())?;
        Some(Doubt { finding_id: self.finding_id, reason: plain(&reason) })
    }

    /// Everything that it refers to and the evidence does not hold.
    fn inventions(&self, evidence: &Evidence, grounds: &Grounds) -> Vec<String> {
        let mut errors = Vec::new();
        if !evidence.finding_ids.contains(&self.finding_id) {
            errors.push(format!("There is no finding {:?} in the evidence", self.finding_id));
        }
        let unknown_calls = self.tool_call_ids.iter().filter(|id| !evidence.call_ids.contains(*id));
        errors.extend(unknown_calls.map(|id| format!("There is no tool call {id:?} in the evidence")));
        for (field, prose) in [
            ("timeline_description", self.timeline_description.as_str()),
            ("expected_behavior", &self.expected_behavior),
            ("observed_behavior", &self.observed_behavior),
            ("impact_assessment", &self.impact_assessment),
            ("recommendation", &self.recommendation),
            ("doubt", self.doubt.as_deref().unwrap_or_default()),
        ] {
            errors.extend(grounds.inventions(prose).into_iter().map(|invention| format!("{field} has {invention}")));
        }
        errors
    }
}
