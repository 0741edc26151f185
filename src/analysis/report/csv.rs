//! A repair list for a spreadsheet or a script.

use std::io::{self, Write};
use std::sync::LazyLock;

use chrono::{DateTime, SecondsFormat, Utc};
use regex::Regex;

use super::{DamagedRecord, Harm};
use crate::analysis::trace::text::is_control;

type Column = (&'static str, fn(&DamagedRecord, &Harm) -> Option<String>);

const COLUMNS: [Column; 20] = [
    ("fingerprint", |_, harm| Some(harm.fingerprint.clone())),
    ("kind", |_, harm| Some(harm.kind.name().to_owned())),
    ("severity", |_, harm| Some(harm.severity.to_string())),
    ("evidence", |_, harm| Some(harm.evidence.to_string())),
    ("resource", |_, harm| Some(harm.resource.clone())),
    ("time", |_, harm| harm.time.map(timestamp)),
    ("service", |_, harm| harm.service.clone()),
    ("version", |_, harm| harm.version.clone()),
    ("observed", |_, harm| harm.repair.observed.clone()),
    ("missing", |_, harm| harm.repair.missing.clone()),
    ("expected", |_, harm| harm.repair.expected.clone()),
    ("finding_id", |_, harm| Some(harm.finding_id.clone())),
    ("trace_ids", |_, harm| Some(Vec::from_iter(harm.trace_ids.iter().map(String::as_str)).join(" "))),
    ("field", |_, harm| harm.repair.field.clone()),
    ("observed_at", |_, harm| harm.repair.observed_at.map(timestamp)),
    ("note", |_, harm| Some(harm.repair.note.clone())),
    ("findings", |record, _| Some(record.findings.to_string())),
    ("found_by", |_, harm| Some(harm.found_by.clone())),
    ("repaired_by", |_, harm| Some(harm.repaired.as_ref()?.by.clone())),
    ("repaired_at", |_, harm| Some(timestamp(harm.repaired.as_ref()?.at))),
];

pub(crate) fn write(out: impl Write, records: &[DamagedRecord]) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    // As it is, the crate's error would hide that a pipe was closed.
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    writer.write_record(COLUMNS.map(|(name, _)| name)).map_err(unwrapped)?;
    for record in records {
        let cells = COLUMNS.map(|(_, cell)| as_text(&cell(record, &record.harm).unwrap_or_default()));
        writer.write_record(cells).map_err(unwrapped)?;
    }
    writer.flush()
}

fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Puts an apostrophe before what a spreadsheet would run. In many countries it also starts a cell at each semicolon.
fn as_text(cell: &str) -> String {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^-[0-9]+(\.[0-9]+)?$").expect("it is valid"));
    static FORMULA: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(^|;)([\s"]*[-+=@＝＋－＠])"#).expect("it is valid"));
    let cell = cell.replace(is_control, " ");
    if NUMBER.is_match(&cell) { cell } else { FORMULA.replace_all(&cell, "$1'$2").into_owned() }
}
