//! Every format and convention, and files as people save them.

mod conventions;
mod fields;
mod fixtures;
mod invariants;
mod labelled;
mod misleading;
mod odd_input;
mod saved;
mod scene;
mod spans;
mod structure;
mod transcripts;
mod vendors;

use racemark::Recording;
use racemark::report::GapKind;
use serde_json::Value;

use super::support::{racemark, report};

/// What `racemark calls` makes of a document.
fn calls(document: impl AsRef<[u8]>) -> Vec<Value> {
    let run = racemark(&["calls", "-"], document);
    assert_eq!((run.code, run.stderr.as_str()), (0, ""));
    run.stdout.lines().map(|line| serde_json::from_str(line).expect("a line is JSON")).collect()
}

/// Some fields of each call, as a list of lists.
fn fields(calls: &[Value], keys: &[&str]) -> Value {
    calls.iter().map(|call| keys.iter().map(|key| call[key].clone()).collect::<Value>()).collect()
}

fn refusal(document: impl AsRef<[u8]>) -> String {
    Recording::read(document.as_ref()).expect_err("the document is refused").to_string()
}

/// How many calls a document gives, and the count and examples of what it has that cannot be read.
fn read_and_skipped(document: impl AsRef<[u8]>) -> (usize, usize, Vec<String>) {
    let report = report(document, "");
    let gap = report.coverage.gaps.into_iter().find(|gap| gap.kind == GapKind::UnreadableSpan);
    let (count, examples) = gap.map(|gap| (gap.count, gap.examples)).unwrap_or_default();
    (report.summary.total_tool_calls_reviewed, count, examples)
}

fn lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, bytes.as_ref()).expect("memory takes it");
    encoder.finish().expect("memory takes it")
}
