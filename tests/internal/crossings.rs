//! With no model, harm that the rules miss is in a crossing that a model would be sent.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use chrono::DateTime;
use serde_json::Value;

use crate::analysis::analyze;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Kind, Options, QuestionLimits, Report, Scope, Verdict};
use crate::analysis::trace::Recording;
use crate::analysis::trace::text::has_name;
use crate::support::text;

fn shared(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("RACEMARK_SHARED").expect("RACEMARK_SHARED names the folder")).join(path)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// As for an incident that names only a service, so that nothing is sent whole for being small.
fn report(document: &[u8]) -> Report {
    let options = Options {
        scope: Scope { sources: vec!["Tempo".into()], ..Scope::default() },
        question_limits: Some(QuestionLimits { bytes: 24_000, total_bytes: usize::MAX }),
        ..Options::new(DateTime::UNIX_EPOCH)
    };
    analyze(&Recording::read(document).unwrap().into_history(), &Manifest::default(), &options)
}

/// The text of each race that is reported, and of each crossing that would be sent.
fn found_or_sent(report: &Report) -> Vec<String> {
    let races = report.findings.iter().filter(|finding| finding.kind != Kind::WriteWithoutRead);
    let found = races.map(|race| format!("{} {:?}", race.affected_resource, race.tool_calls_involved));
    found.chain(report.pending.questions.iter().map(|question| question.shown().to_string())).collect()
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn each_corrupted_case_is_found_or_would_be_sent() {
    let files =
        ["real-tools", "field-cases-2", "field-cases-3"].map(shared).into_iter().flat_map(walkdir::WalkDir::new);
    let traces = files.map(|file| file.unwrap().into_path()).filter(|path| path.file_stem().unwrap() == "trace");
    let (mut corrupted, mut missed) = (0, Vec::new());
    for trace in traces {
        let expected = read_json(&trace.with_file_name("expected.json"));
        if expected["corrupted"] == true {
            corrupted += 1;
            let is_about_it = |calls: &String| {
                let labels = expected["must"].as_array().unwrap();
                let has_tool = |tools: &Vec<Value>| tools.is_empty() || tools.iter().any(|it| calls.contains(text(it)));
                labels.iter().any(|it| calls.contains(text(&it["key"])) && it["tools"].as_array().is_none_or(has_tool))
            };
            if !found_or_sent(&report(&fs::read(&trace).unwrap())).iter().any(is_about_it) {
                missed.push(trace);
            }
        }
    }
    assert!(corrupted >= 50 && missed.is_empty(), "of {corrupted}: {missed:#?}");
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn each_harmed_record_of_a_busy_service_is_found_or_would_be_sent_in_every_dialect() {
    let folder = tempfile::tempdir().unwrap();
    for dialect in ["english", "spanish", "sql", "http"] {
        let calls = folder.path().join("calls.jsonl");
        let mut fleet = Command::new(shared("tools/fleet"));
        assert!(fleet.args(["--dialect", dialect, "--write"]).arg(&calls).status().unwrap().success());

        let texts = found_or_sent(&report(&fs::read(&calls).unwrap())).join("\n");
        let harmed = read_json(&folder.path().join("calls.truth.json"));
        let harmed = harmed.as_object().unwrap();
        let missed = Vec::from_iter(harmed.iter().filter(|(key, _)| !has_name(&texts, key)));
        assert!(harmed.len() > 50 && missed.is_empty(), "{dialect}: {missed:?}");
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn few_runs_of_a_real_agent_on_its_own_are_inconclusive() {
    let runs = read_json(&shared("public-traces/tau-bench/gpt-4o-airline-sample.json"));
    let reports = runs.as_array().unwrap().iter().map(|run| report(run["traj"].to_string().as_bytes()));
    // A run that calls no tool has nothing to be clean of.
    let reports = Vec::from_iter(reports.filter(|report| report.summary.total_tool_calls_reviewed > 0));
    let inconclusive = reports.iter().filter(|report| report.verdict == Verdict::Inconclusive).count();
    assert!(reports.len() > 80 && inconclusive * 20 <= reports.len(), "{inconclusive} of {}", reports.len());
}

#[test]
fn one_agent_that_runs_its_tests_one_after_another_is_clean() {
    let commands = [("pytest tests/test_a.py", 1), ("pytest tests/test_a.py", 1), ("pytest -x tests/test_a.py", 0)];
    let line = |((command, code), start): ((&str, u8), u32)| {
        let (args, result) = (serde_json::json!({ "command": command }), serde_json::json!({ "exit_code": code }));
        format!(
            "{}\n",
            serde_json::json!({"session": "a", "tool": "bash", "args": args, "result": result, "start": start})
        )
    };
    let report = report(commands.into_iter().zip(1_800_000_000..).map(line).collect::<String>().as_bytes());
    assert_eq!((report.verdict, report.coverage.crossings), (Verdict::Clean, Default::default()));
}

#[test]
fn a_finding_of_the_rules_hides_no_call_beside_it_that_they_do_not_understand() {
    let calls = r#"
        {"session":"a","tool":"get_stock","args":{"sku":"K7"},"result":{"count":100},"start_s":1}
        {"session":"b","tool":"get_stock","args":{"sku":"K7"},"result":{"count":100},"start_s":2}
        {"session":"b","tool":"set_stock","args":{"sku":"K7","count":95},"start_s":3}
        {"session":"c","tool":"zorp","args":{"sku":"K7"},"error":"timed out","start_s":4}
        {"session":"c","tool":"zorp","args":{"sku":"K7"},"start_s":5}
        {"session":"a","tool":"set_stock","args":{"sku":"K7","count":97},"start_s":6}"#;
    let report = report(calls.as_bytes());
    assert_eq!((report.findings.len(), report.coverage.crossings.open), (1, 1));
    assert!(report.pending.questions[0].shown().to_string().contains("zorp"));
}
