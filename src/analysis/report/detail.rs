//! How much of a report a sink or a model may see.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::build::explanation;
use super::{GapKind, Report, Words};

/// How much of the tool calls is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Detail {
    /// The values that the calls read and wrote, after redaction.
    #[default]
    Full,
    /// Tools, actors, times and ids, and no value from any argument or result.
    Metadata,
}

impl Report {
    /// The report as it may be shown at this level of detail.
    pub(crate) fn with_detail(&self, detail: Detail) -> Cow<'_, Self> {
        if detail == Detail::Full {
            return Cow::Borrowed(self);
        }
        let mut report = self.clone();
        for finding in &mut report.findings {
            finding.affected_resource.clone_from(&finding.resource_pattern);
            for call in &mut finding.tool_calls_involved {
                call.arguments_summary.clear();
                call.action = call.operation.past_tense().to_owned();
            }
            finding.wider_witness.clear();
            finding.reword_without_values();
        }
        report.reviews.values_mut().for_each(|review| review.words = Words::default());
        report.earlier_findings.iter_mut().for_each(|earlier| earlier.resource = "the same resource".into());
        for mismatch in &mut report.intent_mismatches {
            [&mut mismatch.said, &mut mismatch.did, &mut mismatch.explanation].into_iter().for_each(String::clear);
        }
        for gap in &mut report.coverage.gaps {
            // The examples of these kinds are names of tools, traces and sessions. Others may quote what was recorded.
            use GapKind::{CutArguments, NoArguments, NoResource, NoTimes, PartialTrace, TraceNotFound, UnknownTool};
            if ![CutArguments, NoArguments, NoResource, NoTimes, PartialTrace, TraceNotFound, UnknownTool]
                .contains(&gap.kind)
            {
                gap.examples.clear();
            }
        }
        report.summary.held_back_examples.clear();
        report.summary.count(&report.findings);
        report.explanation = explanation(&report.findings, &report.summary, &report.coverage);
        Cow::Owned(report)
    }
}
