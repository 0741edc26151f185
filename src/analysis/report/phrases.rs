//! What the note and the terminal both say.

use super::{Coverage, Finding, Gap, GapKind, Report, RiskLevel, Summary};
use crate::analysis::detect::{clock_time, count};
use crate::analysis::trace::text::one_line;

const MAX_CELL_CHARS: usize = 40;
const MAX_ACTION_CHARS: usize = 160;

/// A line for each call of the witness: when, who, which tool, and what it did.
pub(super) fn call_table(finding: &Finding) -> Vec<String> {
    let calls = &finding.tool_calls_involved;
    let width = |cell: fn(&super::InvolvedCall) -> &str| {
        calls.iter().map(|call| one_line(cell(call), MAX_CELL_CHARS).chars().count()).max()
    };
    let (actors, tools) = (width(|call| &call.actor).unwrap_or(0), width(|call| &call.tool_name).unwrap_or(0));
    let row = |call: &super::InvolvedCall| {
        let time = call.timestamp.map_or_else(String::new, |time| format!("{}  ", clock_time(time)));
        let (actor, tool) = (one_line(&call.actor, MAX_CELL_CHARS), one_line(&call.tool_name, MAX_CELL_CHARS));
        let remark = call.remark.as_ref().map_or_else(String::new, |remark| format!("   ({remark})"));
        format!("{time}{actor:actors$}  {tool:tools$}  {}{remark}", one_line(&call.action, MAX_ACTION_CHARS))
    };
    calls.iter().map(row).collect()
}

/// The serial check, where it says something that the calls alone do not.
pub(super) fn serial_check(finding: &Finding) -> Option<String> {
    let check = finding.serial_check.as_ref()?;
    let observed = check.observed.as_ref().map(|observed| format!("; the next read found {observed}"));
    let says_more = check.possible_results.len() > 1
        || check.observed.as_ref().is_some_and(|seen| !check.possible_results.contains(seen));
    says_more.then(|| {
        format!(
            "As they were sent, these writes leave {}{}.",
            check.possible_results.join(" or "),
            observed.unwrap_or_default()
        )
    })
}

/// `Checked 214 tool calls in 9 traces (Tempo, 09:45 to 10:15 UTC).`
pub(super) fn checked(report: &Report) -> String {
    let coverage = &report.coverage;
    let period = coverage.from.zip(coverage.to).map(|(from, to)| {
        let format = if from.date_naive() == to.date_naive() { "%H:%M" } else { "%Y-%m-%d %H:%M" };
        let (from, to) = (from.format(format).to_string(), to.format(format).to_string());
        if from == to { format!("{from} UTC") } else { format!("{from} to {to} UTC") }
    });
    let details: Vec<&str> = coverage.sources.iter().chain(&period).map(String::as_str).collect();
    let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
    if coverage.traces == 0 {
        return format!("No traces were read{details}.");
    }
    let model = coverage.read_by.as_ref().map(|model| format!(" The model {} read some too.", one_line(model, 60)));
    let model = model.unwrap_or_default();
    format!(
        "Checked {} in {}{details}.{model}",
        count(report.summary.total_tool_calls_reviewed, "tool call"),
        count(coverage.traces, "trace")
    )
}

/// Why something was not checked, with the records in question where on-call could look at those.
pub(super) fn cause(gap: &Gap) -> String {
    if gap.kind != GapKind::OpenCrossing || gap.examples.is_empty() {
        return gap.cause.clone();
    }
    let records: Vec<String> = gap.examples.iter().take(3).map(|record| one_line(record, 2 * MAX_CELL_CHARS)).collect();
    let more = if gap.count > records.len() { ", among others" } else { "" };
    format!("{} They met on {}{more}.", gap.cause, records.join(", "))
}

pub(super) fn held_back(summary: &Summary, coverage: &Coverage) -> Option<String> {
    let (sort, level) = if coverage.risk_level == RiskLevel::High { ("unproven", "high") } else { ("LOW", "medium") };
    let findings = count(summary.held_back, &format!("{sort} finding"));
    (summary.held_back > 0).then(|| format!("Risk level {level} holds back {findings}."))
}

/// What a finding takes its tools to do, if a manifest does not say.
pub(super) fn inferred(finding: &Finding) -> Option<String> {
    let assumed = if finding.assumptions.is_empty() {
        "what these tools do".to_owned()
    } else {
        format!("that {}", finding.assumptions.join(", and "))
    };
    finding.inferred.then(|| format!("It was inferred {assumed}; a manifest can confirm or correct that."))
}
