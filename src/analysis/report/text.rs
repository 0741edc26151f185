//! The report for a terminal. It is always styled; the stream that it is written to strips what it cannot show.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{Finding, Gap, Report, Severity, Verdict, lanes, phrases};
use crate::analysis::detect::count;
use crate::analysis::meaning::{Certainty, ToolMeaning};
use crate::analysis::trace::text::one_line;

/// The JSON report lists them all.
const MAX_FINDINGS: usize = 50;
const WIDTH: usize = 100;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const LANES: Style = AnsiColor::Cyan.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
const GOOD: Style = AnsiColor::Green.on_default().bold();

pub(crate) fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    for finding in report.active_findings().take(MAX_FINDINGS) {
        write_finding(out, finding)?;
    }
    let unshown = report.active_findings().skip(MAX_FINDINGS).count();
    if unshown > 0 {
        writeln!(out, "And {}; --format json lists them all.\n", count(unshown, "more finding"))?;
    }
    for finding in report.findings.iter().filter(|finding| finding.suppressed.is_some()).take(MAX_FINDINGS) {
        let reason = finding.suppressed.as_ref().map_or("", |suppressed| &suppressed.reason);
        writeln!(out, "{DIM}Suppressed: {}: {}{DIM:#}", finding.title(), one_line(reason, WIDTH))?;
    }

    write_causes(out, report)?;
    let (style, verdict) = verdict(report);
    writeln!(out, "{style}{verdict}{style:#} {}", phrases::checked(report))?;
    if let Some(held_back) = phrases::held_back(&report.summary, &report.coverage) {
        writeln!(out, "{held_back} --risk-level low shows everything.")?;
    }
    if !report.coverage.gaps.is_empty() {
        writeln!(out, "\n{BOLD}Not checked{BOLD:#}")?;
    }
    report.coverage.gaps.iter().try_for_each(|gap| write_gap(out, gap))
}

/// Only where that says more than the findings did.
fn write_causes(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let has_prevented = report.causes.iter().flat_map(|cause| &cause.versions).any(|version| version.prevented > 0);
    if report.causes.len() == report.active_findings().count() && !has_prevented {
        return Ok(());
    }
    writeln!(out, "{BOLD}Causes{BOLD:#}")?;
    for cause in report.causes.iter().take(MAX_FINDINGS) {
        let versions = cause.by_version().map(|versions| format!(" ({versions})")).unwrap_or_default();
        let line = format!("{}, on {}{versions}", cause.title(), count(cause.records, "record"));
        paragraph(out, &format!("{}: ", cause.severity), &line)?;
    }
    writeln!(
        out,
        "  {DIM}--format csv lists the records to repair, and --format markdown briefs each tool's owner.{DIM:#}\n"
    )
}

fn verdict(report: &Report) -> (Style, String) {
    let tally = |severity| (report.active_findings().filter(|finding| finding.severity == severity).count(), severity);
    let tallies = [Severity::High, Severity::Medium, Severity::Low].map(tally);
    let tallies: Vec<String> = tallies
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, severity)| format!("{number} {severity}"))
        .collect();
    match (report.verdict, report.worst_severity()) {
        (_, Some(worst)) => (
            style_of(worst),
            format!("{} ({}).", count(report.active_findings().count(), "finding"), tallies.join(", ")),
        ),
        (Verdict::Findings, None) => (GOOD, "No new findings.".to_owned()),
        (Verdict::Inconclusive, None) => (DOUBTFUL, "Inconclusive.".to_owned()),
        (Verdict::Clean, None) => (GOOD, "Clean.".to_owned()),
    }
}

fn style_of(severity: Severity) -> Style {
    match severity {
        Severity::High => BAD,
        Severity::Medium => DOUBTFUL,
        Severity::Low => BOLD,
    }
}

fn write_finding(out: &mut impl Write, finding: &Finding) -> io::Result<()> {
    let style = style_of(finding.severity);
    writeln!(out, "{style}{}{style:#}", finding.title())?;
    paragraph(out, "", &finding.summary)?;
    writeln!(out)?;

    let lanes = lanes::draw(&finding.tool_calls_involved);
    for lane in &lanes {
        writeln!(out, "     {LANES}{lane}{LANES:#}")?;
    }
    if !lanes.is_empty() {
        writeln!(out)?;
    }
    for (number, row) in (1..).zip(phrases::call_table(finding)) {
        writeln!(out, " {LANES}{number:>2}{LANES:#}  {row}")?;
    }
    writeln!(out)?;

    if let Some(check) = phrases::serial_check(finding) {
        paragraph(out, "", &check)?;
    }
    if !finding.summary.contains(&finding.impact_assessment) {
        paragraph(out, "Impact: ", &finding.impact_assessment)?;
    }
    paragraph(out, "Fix: ", &finding.recommendation)?;
    if !finding.assumptions.is_empty() {
        paragraph(out, "Assumes: ", &format!("{}.", finding.assumptions.join("; ")))?;
    }
    if let Some(model) = &finding.model_explanation {
        let account = format!("{} {}", model.observed_behavior, model.impact_assessment);
        paragraph(out, &format!("{}: ", model.label()), &account)?;
        paragraph(out, "The model suggests: ", &model.recommendation)?;
    }
    let related: String = finding.related_kinds.iter().map(|kind| format!(", also {}", kind.name())).collect();
    let inferred = if finding.inferred { "; tools inferred" } else { "" };
    writeln!(out, "  {DIM}{}{related}; fingerprint {}{inferred}{DIM:#}\n", finding.kind.name(), finding.fingerprint)
}

/// What each tool is taken to do, with the entry to correct for each that nobody has declared.
pub(crate) fn write_tools(out: &mut impl Write, tools: &[ToolMeaning]) -> io::Result<()> {
    for tool in tools {
        let (style, certainty) = match tool.certainty {
            None => (BAD, "unknown".to_owned()),
            Some(certainty) => (if certainty == Certainty::Guessed { DOUBTFUL } else { GOOD }, certainty.to_string()),
        };
        writeln!(
            out,
            "{BOLD}{}{BOLD:#}  {style}{certainty}{style:#}, {}",
            one_line(&tool.name, WIDTH),
            count(tool.calls, "call")
        )?;
        paragraph(out, "", &format!("It {} ({}).", tool.does, tool.because))?;
        for line in tool.entry.lines().filter(|_| tool.certainty <= Some(Certainty::Observed)) {
            writeln!(out, "    {DIM}{line}{DIM:#}")?;
        }
        writeln!(out)?;
    }
    if tools.iter().any(|tool| tool.certainty <= Some(Certainty::Observed)) {
        writeln!(
            out,
            "If an entry is wrong, correct it and paste it into a manifest. A right one proves more once it is there."
        )?;
    }
    Ok(())
}

fn write_gap(out: &mut impl Write, gap: &Gap) -> io::Result<()> {
    paragraph(out, "", &format!("{} {}", gap.cause, gap.cure))?;
    gap.examples.iter().try_for_each(|example| writeln!(out, "    {DIM}{}{DIM:#}", one_line(example, 2 * WIDTH)))
}

/// Writes indented text, wrapped between words.
fn paragraph(out: &mut impl Write, label: &str, text: &str) -> io::Result<()> {
    write!(out, "  {BOLD}{label}{BOLD:#}")?;
    let mut column = label.chars().count();
    for (place, word) in one_line(text, usize::MAX).split(' ').enumerate() {
        let length = word.chars().count();
        let separator = if place == 0 {
            ""
        } else if column + length < WIDTH {
            " "
        } else {
            "\n  "
        };
        column = if separator.starts_with('\n') { length } else { column + separator.len() + length };
        write!(out, "{separator}{word}")?;
    }
    writeln!(out)
}
