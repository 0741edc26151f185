//! What a command printed and how it ended, without what its tool says about that.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::analysis::meaning::view::members;

/// A tool's own lines are among the first or the last few.
const LINES_SEARCHED: usize = 4;

static STATUS_LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)^[\[(<]?(?:[a-z]+ ){0,3}exit(?:ed with)?[ _]?(?:code|status)[:= ]+(-?[0-9]+)[\])>.]?$")
        .expect("the pattern is valid")
});

pub(in crate::analysis::meaning) fn exit_code(result: &Value) -> Option<i64> {
    let lines = result.as_str()?.lines();
    let mut edges = lines.clone().take(LINES_SEARCHED).chain(lines.rev().take(LINES_SEARCHED));
    edges.find_map(|line| STATUS_LINE.captures(line.trim())?[1].parse().ok())
}

/// `None` if the result is no text, and holds none that a command printed.
pub(in crate::analysis::meaning) fn stdout(result: &Value) -> Option<&str> {
    let Some(mut text) = result.as_str() else {
        let has_exit_code = || members(result, &["exit_code", "exitCode", "returncode", "metadata"]).next().is_some();
        return members(result, &["stdout"])
            .chain(members(result, &["output"]).filter(|_| has_exit_code()))
            .find_map(Value::as_str);
    };
    if text.lines().take(LINES_SEARCHED).any(|line| STATUS_LINE.is_match(line)) {
        text = text.split_once("Output:\n").map_or(text, |(_, output)| output);
    }
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    text = if STATUS_LINE.is_match(first) { rest } else { text }.trim_end();
    for _ in 0..2 {
        let (rest, last) = text.rsplit_once('\n').unwrap_or(("", text));
        text = if STATUS_LINE.is_match(last) { rest.trim_end() } else { text };
    }
    Some(if ["<no output>", "(no output)", "(no content)"].contains(&text) { "" } else { text })
}
