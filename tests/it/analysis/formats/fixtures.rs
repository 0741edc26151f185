//! The files in `tests/fixtures/saved`, each through the command. Most hold one proven lost update.

use std::fs;

use serde_json::{Value, json};

use super::racemark;
use crate::analysis::support::Run;

const THE_RACE: &str = "lost_update HIGH proven inventory/SKU-42";

/// Runs a command line in which each word with a dot is a fixture.
fn run(line: &str) -> Run {
    let place = |word: &str| if word.contains('.') { format!("tests/fixtures/saved/{word}") } else { word.to_owned() };
    let words: Vec<String> = line.split(' ').map(place).collect();
    racemark(&Vec::from_iter(words.iter().map(String::as_str)), "")
}

fn analyze(files: &str) -> Value {
    let run = run(&format!("analyze {files} --format json"));
    serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{files}: {}", run.stderr))
}

fn findings(report: &Value) -> Vec<String> {
    let parts = ["kind", "severity", "evidence", "affected_resource"];
    let describe = |finding: &Value| parts.map(|part| finding[part].as_str().unwrap_or_default()).join(" ");
    report["findings"].as_array().into_iter().flatten().map(describe).collect()
}

/// The examples of the report's gap of this kind, and whether it bears on the verdict.
fn gap(report: &Value, kind: &str) -> (String, bool) {
    let gap = report["coverage"]["gaps"].as_array().into_iter().flatten().find(|gap| gap["kind"] == kind);
    let gap = gap.unwrap_or_else(|| panic!("no {kind} in {}", report["coverage"]));
    (gap["examples"].to_string(), gap["inconclusive"] == true)
}

#[test]
fn other_names_tables_logs_and_spellings_give_the_race_and_no_gap() {
    let files = "session_id.jsonl timestamp.jsonl tool_name.jsonl clickhouse.jsonl flat-durationMs.jsonl
                 error-None.jsonl error-zero.jsonl error-NaN.jsonl calls.csv langfuse.csv
                 docker.json cloudwatch.json gcp.json es.json prefix.log java.jsonl export-outside-change.jsonl";
    for file in files.split_whitespace() {
        let report = analyze(file);
        let race = if file == "session_id.jsonl" { THE_RACE.replace("SKU-42", "S") } else { THE_RACE.to_owned() };
        assert_eq!((findings(&report), &report["coverage"]["gaps"]), (vec![race], &json!([])), "{file}");
    }
}

#[test]
fn a_duration_gives_the_end() {
    for file in ["clickhouse.jsonl", "flat-durationMs.jsonl"] {
        assert_eq!(analyze(file)["coverage"]["to"], "2026-03-02T10:10:00.352Z", "{file}");
    }
}

#[test]
fn a_write_whose_status_is_an_error_lost_nothing() {
    assert_eq!(analyze("status-error.jsonl")["verdict"], "clean");
}

#[test]
fn bytes_that_are_not_utf8_are_a_gap_beside_the_race() {
    let report = analyze("cp1252.jsonl");
    assert_eq!(findings(&report), [THE_RACE]);
    assert!(gap(&report, "invalid_encoding").0.contains("line 5 is not valid UTF-8"));
}

#[test]
fn a_time_of_unclear_unit_or_zone_is_named() {
    for (file, doubt) in [
        ("mixed-naive.jsonl", "some times name their zone and others do not"),
        ("rel-ms.jsonl", "milliseconds"),
        ("excel-serial.jsonl", "a spreadsheet's days"),
        ("serial-duration-ns.jsonl", "has no known unit"),
    ] {
        let (examples, inconclusive) = gap(&analyze(file), "unclear_time");
        assert!(examples.contains(doubt) && inconclusive, "{file}: {examples}");
    }
    assert_eq!(findings(&analyze("serial-duration-ns.jsonl")), [""; 0]);
}

#[test]
fn a_change_that_matches_nothing_is_named() {
    for (file, reason) in [
        ("ch-bare.jsonl", "no call touched SKU-42 (the nearest is inventory/SKU-42)"),
        ("ch-local.jsonl", "inventory/SKU-42 changed at 2026-03-02T11:05:00Z, and the calls ran from"),
    ] {
        let (examples, inconclusive) = gap(&analyze(&format!("stale.jsonl --changes {file}")), "unmatched_change");
        assert!(examples.contains(reason) && inconclusive, "{file}: {examples}");
    }
}

#[test]
fn something_unseen_beside_a_lesser_finding_exits_3() {
    assert_eq!(run("analyze noargs-plus-known.jsonl --manifest sup.toml --fail-on low").code, 3);
    assert_eq!(run("analyze cut-plus-medium.jsonl --fail-on high").code, 3);
    assert_eq!(run("analyze cut-plus-medium.jsonl --fail-on medium").code, 1);
}

#[test]
fn one_call_in_two_files_is_one_call() {
    let report = analyze("one-refund.jsonl one-refund.jsonl");
    assert_eq!((&report["verdict"], &report["summary"]["total_tool_calls_reviewed"]), (&json!("clean"), &json!(1)));
}

#[test]
fn files_that_overlap_count_a_call_as_often_as_one_of_them_has_it() {
    let refund = include_str!("../../../fixtures/saved/one-refund.jsonl");
    let calls_beside_the_fixture = |piped: String| {
        racemark(&["calls", "tests/fixtures/saved/one-refund.jsonl", "-"], piped).stdout.lines().count()
    };
    assert_eq!(calls_beside_the_fixture(format!("{refund}{}", refund.replace("O1", "O2"))), 2);
    assert_eq!(calls_beside_the_fixture(refund.repeat(3)), 3);
}

#[test]
fn json_output_escapes_terminal_controls() {
    for command in ["calls", "analyze --format json", "analyze --format ocsf"] {
        let printed = run(&format!("{command} esc-session.jsonl")).stdout;
        assert!(printed.contains("FORGED"), "{command}");
        assert!(!printed.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202E}'), "{command}");
    }
    let first: Value = serde_json::from_str(run("calls esc-session.jsonl").stdout.lines().next().unwrap()).unwrap();
    assert_eq!(first["session"], "\u{1b}]0;T\u{7}\u{1b}[2J\u{9b}2J\u{202e}X\nFORGED\ra1");
}

#[test]
fn a_folder_stands_for_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let analyze = || racemark(&["analyze", folder.path().to_str().unwrap(), "--format", "json"], "");
    assert!(analyze().stderr.contains("has no files"));
    write("empty.jsonl", "");
    assert!(analyze().stderr.contains("empty.jsonl: it is empty"));

    fs::create_dir(folder.path().join("later")).unwrap();
    let log: Vec<&str> = include_str!("../../../fixtures/saved/tool_name.jsonl").lines().collect();
    write("first.jsonl", &log[..2].join("\n"));
    write("later/second.jsonl", &log[2..].join("\n"));
    write(".hidden", "not a trace");
    let report: Value = serde_json::from_str(&analyze().stdout).unwrap();
    assert_eq!((findings(&report), &report["coverage"]["gaps"]), (vec![THE_RACE.to_owned()], &json!([])));

    write("notes.txt", "not a trace");
    let (examples, inconclusive) = gap(&serde_json::from_str(&analyze().stdout).unwrap(), "unreadable_span");
    assert!(examples.contains("notes.txt: line 1") && inconclusive, "{examples}");
}
