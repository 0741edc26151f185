//! The checks for a terminal. They are always styled; the stream strips what it cannot show.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{Check, Grade};
use crate::analysis::detect::count;
use crate::analysis::trace::text::one_line;

const MAX_SUBJECT_CHARS: usize = 40;
const MAX_LINE_CHARS: usize = 600;

const BOLD: Style = Style::new().bold();

impl Grade {
    /// A word and not a sign, so that it reads the same in a log and can be searched for.
    fn mark(self) -> (&'static str, Style) {
        match self {
            Self::Passed => ("ok", AnsiColor::Green.on_default().bold()),
            Self::Untried => ("skip", Style::new().dimmed()),
            Self::Warning => ("warn", AnsiColor::Yellow.on_default().bold()),
            Self::Failed => ("FAIL", AnsiColor::Red.on_default().bold()),
        }
    }
}

pub fn write(out: &mut impl Write, checks: &[Check]) -> io::Result<()> {
    let subjects = Vec::from_iter(checks.iter().map(|check| one_line(&check.subject, MAX_SUBJECT_CHARS)));
    let width = subjects.iter().map(|subject| subject.chars().count()).max().unwrap_or_default();
    for (check, subject) in checks.iter().zip(subjects) {
        let (mark, style) = check.grade.mark();
        writeln!(out, "{style}{mark:4}{style:#}  {subject:width$}  {}", one_line(&check.finding, MAX_LINE_CHARS))?;
        if let Some(fix) = &check.fix {
            writeln!(out, "{:4}  {:width$}  {BOLD}Fix:{BOLD:#} {}", "", "", one_line(fix, MAX_LINE_CHARS))?;
        }
    }

    let graded = |grade| checks.iter().filter(|check| check.grade == grade).count();
    let (style, verdict) = match graded(Grade::Failed) {
        0 => (Grade::Passed.mark().1, "Nothing failed".to_owned()),
        failed => (Grade::Failed.mark().1, format!("{} failed", count(failed, "check"))),
    };
    let (passed, warnings, untried) = (graded(Grade::Passed), graded(Grade::Warning), graded(Grade::Untried));
    writeln!(out, "\n{style}{verdict}{style:#}: {passed} passed, {}, {untried} not tried.", count(warnings, "warning"))
}
