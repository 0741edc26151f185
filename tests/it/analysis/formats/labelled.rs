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
