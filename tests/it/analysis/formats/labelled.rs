//! Traces that other projects recorded, and the labelled corpus.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use super::{calls, lines, refusal, report};
use crate::analysis::support::shared;

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn each_public_trace_has_its_count_of_calls() {
    let counts: BTreeMap<String, usize> =
        serde_json::from_slice(&fs::read(shared("public-traces/counts.json")).unwrap()).unwrap();
    assert!(!counts.is_empty());
    for (name, count) in counts {
        let document = fs::read(shared("public-traces").join(&name)).unwrap();
        if name.ends_with("-422.json") {
            assert!(refusal(document).contains("'from' should be anterior to 'to'"));
        } else {
            assert_eq!(calls(document).len(), count, "{name}");
        }
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn each_agents_log_has_its_count_of_calls_or_is_not_called_clean() {
    const SUPPORTED: [&str; 6] = ["claude-", "codex-", "tau2-", "iflow-", "mlflow-", "agentcore-"];
    let counts: BTreeMap<String, usize> =
        serde_json::from_slice(&fs::read(shared("public-traces-2/counts.json")).unwrap()).unwrap();
    assert!(SUPPORTED.iter().all(|kind| counts.keys().any(|name| name.contains(kind))));
    for (name, count) in counts {
        let document = fs::read(shared("public-traces-2").join(&name)).unwrap();
        if SUPPORTED.iter().any(|kind| name.contains(kind)) {
            assert_eq!(calls(document).len(), count, "{name}");
        } else if let Err(refusal) = racemark::Recording::read(&document) {
            assert!(refusal.to_string().contains("expected spans"), "{name}: {refusal}");
        } else {
            let report = report(document, "");
            let is_whole = report.summary.total_tool_calls_reviewed == count;
            assert!(is_whole || report.coverage.gaps.iter().any(|gap| gap.inconclusive), "{name}");
        }
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn a_whole_trace_beside_bare_arguments_changes_no_finding() {
    let read = |name: &str| fs::read(shared("shop/bare-argument").join(name)).unwrap();
    let (bare, whole) = (read("tool-spans.json"), read("one-whole-trace.json"));
    for manifest in [String::new(), String::from_utf8(read("draft.toml")).unwrap()] {
        let found = |document: &[u8]| -> Vec<_> {
            report(document, &manifest).findings.into_iter().map(|it| (it.kind, it.severity, it.fingerprint)).collect()
        };
        assert_eq!(found(&bare)[0].0, racemark::report::Kind::LostUpdate);
        assert_eq!(found(&bare), found(&[&bare[..], &whole].concat()));
    }
}

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn the_output_of_calls_gives_the_same_findings_on_the_corpus() {
    let folders = |path| fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = folders(shared("corpus")).flat_map(folders).filter(|case| case.is_dir()).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let expected: Value = serde_json::from_slice(&fs::read(case.join("expected.json")).unwrap()).unwrap();
        let manifest =
            fs::read_to_string(shared("corpus/manifests").join(expected["manifest"].as_str().unwrap())).unwrap();
        let findings = |document: &[u8]| serde_json::to_value(report(document, &manifest).findings).unwrap();
        let trace = fs::read(case.join("trace.json")).unwrap();
        assert_eq!(findings(lines(calls(&trace)).as_bytes()), findings(&trace), "{}", case.display());
    }
}
