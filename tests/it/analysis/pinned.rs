//! The corpus's findings, and their fingerprints, which users keep in their suppressions.
//!
//! After a change that is meant to alter reports, `UPDATE_DOCS=1` rewrites the file. No fingerprint in it may change.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::support::{report, shared};
use crate::support::manual::assert_current;

#[test]
#[ignore = "needs the labelled data: run by .ci/run"]
fn the_corpus_gives_the_pinned_reports() {
    let mut pinned = String::new();
    for case in folders(&shared("corpus")).iter().flat_map(|stack| folders(stack)) {
        let expected: Value = serde_json::from_slice(&fs::read(case.join("expected.json")).unwrap()).unwrap();
        let manifest = shared("corpus/manifests").join(expected["manifest"].as_str().unwrap());
        let name = case.strip_prefix(shared("corpus")).unwrap().display();
        for (mode, manifest) in [("declared", fs::read_to_string(manifest).unwrap()), ("inferred", String::new())] {
            let report = report(fs::read(case.join("trace.json")).unwrap(), &manifest);
            let digest = Sha256::digest(serde_json::to_vec(&report.findings).unwrap());
            let fingerprints = report.findings.iter().map(|finding| format!(" {}", finding.fingerprint));
            pinned += &format!("{name} {mode} {}{}\n", hex::encode(&digest[..6]), fingerprints.collect::<String>());
        }
    }
    assert_current("tests/fixtures/pinned-reports.txt", &pinned);
}

fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    folders.sort();
    folders
}
