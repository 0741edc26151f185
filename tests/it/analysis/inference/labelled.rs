//! Inference on labelled cases and on other projects' tools and traces.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use racemark::Recording;
use racemark::report::{Finding, Severity, Verdict};
use serde_json::{Value, json};

use super::{assert_draft_changes_nothing, draft_of};
use crate::analysis::support::{racemark, report, shared};

fn read(path: &Path) -> String {
    fs::read_to_string(path).expect("the file is readable")
}

fn json_lines(text: &str) -> impl Iterator<Item = Value> {
    text.lines().map(|line| serde_json::from_str(line).expect("each line is JSON"))
}

fn traces_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| traces_under(entry.expect("an entry").path())).collect(),
        Err(_) => path.file_stem().is_some_and(|stem| stem == "trace").then_some(path).into_iter().collect(),
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn every_case_gives_the_same_findings_with_its_draft() {
    let traces = ["corpus", "hard-cases", "hard-cases-2", "field-cases", "field-cases-2", "real-tools"]
        .map(shared)
        .map(traces_under)
        .concat();
    assert!(traces.len() >= 370, "only {} cases", traces.len());
    for trace in traces {
        assert_draft_changes_nothing(read(&trace).as_bytes(), &trace.display().to_string());
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn nine_in_ten_real_tools_are_rightly_taken_to_read_or_to_mutate() {
    let mut servers = BTreeMap::<String, Vec<Value>>::new();
    for tool in json_lines(&read(&shared("tool-catalogue.jsonl"))) {
        servers.entry(tool["origin"].to_string()).or_default().push(tool);
    }
    let (mut right, mut all) = (0, 0);
    for tools in servers.values() {
        let call = |tool: &Value| {
            let names = tool["args"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
            format!("{}\n", json!({"tool": tool["name"], "args": names.map(|name| (name, "x")).collect::<Value>()}))
        };
        let run = racemark(&["calls", "-"], tools.iter().map(call).collect::<String>());
        let mutates = |call: Value| !["read", "list", "none"].contains(&call["op"].as_str().unwrap());
        right +=
            json_lines(&run.stdout).map(mutates).zip(tools).filter(|(guess, tool)| tool["mutates"] == *guess).count();
        all += tools.len();
    }
    assert!(all > 0 && right * 10 >= all * 9, "{right} of {all}");
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn public_traces_raise_no_loud_alarm() {
    let counts: BTreeMap<String, usize> = serde_json::from_str(&read(&shared("public-traces/counts.json"))).unwrap();
    for (file, calls) in counts {
        let document = read(&shared("public-traces").join(&file));
        if calls == 0 && Recording::read(document.as_bytes()).is_err() {
            assert!(file.contains("422"), "{file} was refused");
            continue;
        }
        let report = report(document, "");
        let graded = |severity| report.findings.iter().filter(|finding| finding.severity == severity).count();
        assert_eq!((report.summary.total_tool_calls_reviewed, graded(Severity::High)), (calls, 0), "{file}");
        assert!(graded(Severity::Medium) <= if file.starts_with("tau-bench") { 5 } else { 0 }, "{file}");
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn the_real_filesystem_and_memory_servers_are_known() {
    for server in ["filesystem", "memory"] {
        let list = read(&shared(&format!("contracts/captured/mcp/{server}-tools-list.json")));
        let draft: toml::Table = draft_of(&list).parse().unwrap();
        for tool in serde_json::from_str::<Value>(&list).unwrap()["result"]["tools"].as_array().unwrap() {
            let op = draft["tools"][tool["name"].as_str().unwrap()]["op"].as_str().unwrap();
            assert_eq!(tool["annotations"]["readOnlyHint"], ["read", "list", "none"].contains(&op), "{}", tool["name"]);
        }
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn real_agents_logs_are_clean_only_if_they_have_no_race() {
    let analyse = |name: &str| report(read(&shared(&format!("public-traces-2/{name}.jsonl"))), "");
    let is_loud = |finding: &Finding| finding.severity > Severity::Low;
    for name in ["subagent-progress", "task-create-update", "edit-after-mv", "edit-after-grep", "scratch-repo"] {
        let findings = analyse(&format!("entire-cli/claude-{name}")).findings;
        assert!(!findings.iter().any(is_loud), "{name}: {findings:#?}");
    }
    for name in [
        "agentv/codex-push-beside-status",
        "agentv/codex-git-config-lock",
        "agentv/codex-read-before-write",
        "session-bridge/codex-torn-diff",
        "agent-swarm/claude-partial-overwrite",
    ] {
        let report = analyse(name);
        assert!(report.verdict == Verdict::Inconclusive || report.findings.iter().any(is_loud), "{name}");
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn every_damaged_record_of_the_shop_is_found_and_no_other() {
    let truth: BTreeMap<String, BTreeMap<String, Vec<String>>> =
        serde_json::from_str(&read(&shared("shop/truth.json"))).unwrap();
    assert_eq!(truth.len(), 6);
    for (name, records) in truth {
        let mut findings = report(fs::read(shared(&format!("shop/{name}.json.gz"))).unwrap(), "").findings;
        findings.retain(|finding| finding.severity > Severity::Low);
        let names = |finding: &Finding, key: &String| {
            let at_fault = finding.tool_calls_involved.iter().filter(|call| call.at_fault);
            at_fault
                .map(|call| &call.arguments_summary)
                .chain([&finding.affected_resource])
                .any(|text| text.contains(key))
        };
        for key in &records["damaged"] {
            assert!(findings.iter().any(|finding| names(finding, key)), "{name}: {key} was missed");
        }
        for finding in &findings {
            assert!(records.values().flatten().any(|key| names(finding, key)), "{name}: {}", finding.summary);
        }
    }
}
