//! JSON and CSV for standard output, which may be a terminal.

use std::io::{self, Write};

use crate::analysis::report::{Report, csv};
use crate::analysis::trace::text::is_control;

/// Writes JSON and a line feed. JSON itself escapes only the controls below a space, and a terminal obeys others too.
pub(super) fn write_json(out: &mut impl Write, json: &str) -> io::Result<()> {
    let mut written = 0;
    for (at, control) in json.char_indices().filter(|&(_, character)| character > '~' && is_control(character)) {
        write!(out, "{}\\u{:04x}", &json[written..at], u32::from(control))?;
        written = at + control.len_utf8();
    }
    writeln!(out, "{}", &json[written..])
}

/// The rows cannot say that they may not be all, so standard error does.
pub(super) fn write_csv(out: &mut impl Write, report: &Report) -> io::Result<()> {
    csv::write(out, &report.damaged_records())?;
    if report.causes.is_empty() {
        anstream::eprintln!("{}", report.explanation);
    } else if let Some(gap) = report.coverage.gaps.iter().find(|gap| gap.inconclusive) {
        anstream::eprintln!("More records may be damaged. {} {}", gap.cause, gap.cure);
    }
    Ok(())
}
