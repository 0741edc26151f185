//! Histories written as short stories.
//!
//! ```text
//! == the story's name
//! A is {"host": "h"}                  what all of session A's calls have
//! A 1 get {"id": 1} => {"n": 2}       A calls `get` at second 1, for half a second, and gets this result
//! A 2 set {"id": 1} !! timed out      it raises; a session's calls with one start are one turn
//! > HIGH: lost update on x (proven)   a finding above LOW; there are no others
//! ```

use std::collections::HashMap;

use racemark::report::Severity;
use serde_json::{Map, Value, json};

use super::{assert_draft_changes_nothing, draft_of};
use crate::analysis::support::report;

/// A story's calls in the plain format.
pub(super) fn calls(story: &str) -> String {
    let mut sessions = HashMap::<&str, Map<String, Value>>::new();
    let mut calls = String::new();
    for (number, line) in story.lines().map(str::trim).enumerate() {
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [""] | [">", ..] => {}
            [session, "is", fields] => drop(sessions.insert(session, serde_json::from_str(fields).expect(line))),
            [session, second, rest] => {
                let (tool, rest) = rest.split_once(' ').expect(line);
                let (rest, error) = rest.split_once(" !! ").map_or((rest, None), |(rest, error)| (rest, Some(error)));
                let (args, result) =
                    rest.split_once(" => ").unwrap_or((rest, if error.is_some() { "null" } else { r#"{"ok": true}"# }));
                let parse = |text| serde_json::from_str::<Value>(text).expect(line);
                let start = 1.8e9 + second.parse::<f64>().expect(line);
                let mut call = json!({
                    "id": format!("c{number}"), "session": session, "turn": format!("{session}{second}"), "tool": tool,
                    "args": parse(args), "result": parse(result), "error": error, "start": start, "end": start + 0.5,
                });
                sessions.get(session).into_iter().flatten().for_each(|(key, value)| call[key] = value.clone());
                calls += &format!("{call}\n");
            }
            _ => panic!("not a line of a story: {line}"),
        }
    }
    calls
}

/// The titles of a story's findings above LOW.
pub(super) fn titles(story: &str, manifest: &str) -> Vec<String> {
    let findings = report(calls(story), manifest).findings;
    findings.iter().filter(|finding| finding.severity > Severity::Low).map(|finding| finding.title()).collect()
}

/// Each story gives its findings with no manifest, and with its draft.
pub(super) fn check_all(stories: &str) {
    let mut failures = Vec::new();
    for (name, story) in stories.split("\n== ").skip(1).filter_map(|story| story.split_once('\n')) {
        let expected: Vec<&str> = story.lines().filter_map(|line| line.strip_prefix("> ")).collect();
        let found = titles(story, "");
        if found != expected {
            let draft = draft_of(calls(story));
            let rules: Vec<&str> = draft.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
            failures.push(format!("{name}: found {found:?}, not {expected:?}\n{}", rules.join("\n")));
        }
        assert_draft_changes_nothing(calls(story).as_bytes(), name);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
