//! A finding told from its kind, tools, actors and times alone, for when its values may not be shown.

use super::formatter::clock_time;
use super::rule::GeneralWording;
use super::{Evidence, Finding, InvolvedCall, ModelExplanation, Operation};
use crate::analysis::trace::text::one_line;

const MAX_NAME_CHARS: usize = 120;

impl Operation {
    /// What a call did, or tried to do.
    pub(crate) fn past_tense(self) -> &'static str {
        match self {
            Self::Read => "read it",
            Self::Write => "wrote it",
            Self::Update => "changed it",
            Self::Delete => "deleted it",
        }
    }
}

impl Finding {
    /// Replaces all prose, a model's too, and drops the figures. The witness and the resource's name stay.
    pub(crate) fn reword_without_values(&mut self) {
        self.describe_from_kind();
        self.summary.clone_from(&self.observed_behavior);
        self.serial_check = None;
        self.repair = None;
        self.model_explanation = None;
    }

    /// Release 0.1.0 stored a model's descriptions in place of the rules'. They move to where they are labelled.
    pub(crate) fn set_model_words_apart(&mut self) {
        if self.explained_by == Self::DETECTOR || self.model().is_some() {
            return;
        }
        self.model_explanation = Some(ModelExplanation {
            model: self.explained_by.clone(),
            timeline_description: self.timeline_description.clone(),
            expected_behavior: self.expected_behavior.clone(),
            observed_behavior: self.observed_behavior.clone(),
            impact_assessment: self.impact_assessment.clone(),
            recommendation: self.recommendation.clone(),
        });
        self.describe_from_kind();
    }

    fn describe_from_kind(&mut self) {
        let GeneralWording { observed, expected, harm, fix, .. } = self.kind.rule().general;
        let calls = &self.tool_calls_involved;
        let mutations = || calls.iter().filter(|call| call.operation != Operation::Read);
        let tool = mutations().next_back().map_or_else(|| "the tool".to_owned(), |call| name(&call.tool_name));
        let fill = |text: &str| text.replace("{tool}", &tool);
        let culprits: Vec<String> = mutations().take(3).map(mention).collect();

        self.observed_behavior = format!("{observed}: {}.", culprits.join(", then "));
        self.timeline_description = calls.iter().map(narrate).collect::<Vec<_>>().join(" ");
        self.expected_behavior = expected.to_owned();
        self.impact_assessment = match self.evidence {
            Evidence::Proven => format!("{harm} The recorded calls prove that it happened."),
            Evidence::Possible => format!("{harm} The recorded calls do not show whether it happened."),
        };
        self.recommendation = fill(fix);
        Self::DETECTOR.clone_into(&mut self.explained_by);
    }
}

fn name(text: &str) -> String {
    one_line(text, MAX_NAME_CHARS)
}

/// `update_stock by b7 at 10:05:00.004 (lost)`.
fn mention(call: &InvolvedCall) -> String {
    let at = call.timestamp.map_or_else(String::new, |time| format!(" at {}", clock_time(time)));
    let remark = call.remark.as_ref().map_or_else(String::new, |remark| format!(" ({remark})"));
    format!("{} by {}{at}{remark}", name(&call.tool_name), call.actor)
}

fn narrate(call: &InvolvedCall) -> String {
    let opening = call.timestamp.map_or_else(|| "Next,".to_owned(), |time| format!("At {}", clock_time(time)));
    format!("{opening} {} called {}.", call.actor, name(&call.tool_name))
}
