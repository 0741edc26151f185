//! Tells a tool's language from what its arguments hold.

use toml::Table;

use super::http::{METHODS, method_in_name};
use super::shell::is_known_program;
use crate::analysis::meaning::path::child;
use crate::analysis::meaning::proposal::Proposal;
use crate::analysis::meaning::signature::{Shape, Signature};
use crate::analysis::meaning::words::{Words, stems};
use crate::analysis::meaning::{Certainty, guess};

/// How many of an argument's values look like each language.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::analysis::meaning) struct LanguageCounts {
    pub(super) sql: usize,
    pub(super) shell: usize,
    url: usize,
    method: usize,
}

impl LanguageCounts {
    pub(in crate::analysis::meaning) fn count(&mut self, text: &str) {
        let text = after_comments(text);
        let (first, rest) =
            text.split_at(text.bytes().take(16).position(|byte| byte.is_ascii_whitespace()).unwrap_or(0));
        if first.is_empty() {
            // `HEAD` is more often git's.
            self.method +=
                usize::from(METHODS.iter().any(|method| *method != "HEAD" && method.eq_ignore_ascii_case(text)));
            self.url += usize::from(text.starts_with("http") || text.starts_with('/') || text.starts_with("{\"url\""));
            return;
        }
        let is_request_line = METHODS.contains(&first) && (rest.starts_with(" /") || rest.starts_with(" http"));
        self.url += usize::from(is_request_line);
        self.method += usize::from(is_request_line);
        self.sql += usize::from(starts_as_sql(first, rest));
        self.shell +=
            usize::from(first.len() <= 9 && first.as_bytes()[0].is_ascii_lowercase() && is_known_program(first));
        self.url += usize::from(first.starts_with('{') && text.contains("\"url\""));
    }

    pub(in crate::analysis::meaning) fn merge(&mut self, other: Self) {
        self.sql += other.sql;
        self.shell += other.shell;
        self.url += other.url;
        self.method += other.method;
    }
}

fn after_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let line = text.strip_prefix("-- ").and_then(|rest| rest.split_once('\n'));
        let Some((_, rest)) = line.or_else(|| text.strip_prefix("/*")?.split_once("*/")) else { return text };
        text = rest;
    }
}

/// "Select a seat" and "Update the ticket" are prose.
fn starts_as_sql(first: &str, rest: &str) -> bool {
    const OPENINGS: [(&str, &str); 8] = [
        ("select", "from"),
        ("with", "select"),
        ("insert", "into"),
        ("replace", "into"),
        ("update", "set"),
        ("delete", "from"),
        ("begin", ""),
        ("start", "transaction"),
    ];
    let opening = OPENINGS.iter().find(|(word, _)| word.eq_ignore_ascii_case(first.trim_end_matches(';')));
    opening.is_some_and(|(_, next)| {
        let is_capitalised = |word: &str| word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase);
        let is_next = |word: &str| word.eq_ignore_ascii_case(next) && (is_capitalised(word) || !is_capitalised(first));
        next.is_empty() && !is_capitalised(first) || rest.split_whitespace().any(is_next)
    })
}

pub(in crate::analysis::meaning) fn proposal(name: &str, signature: &Signature) -> Option<Proposal> {
    let tool = signature.tool(name);
    let arguments = arguments(&signature.args);
    let holding = |count: fn(&LanguageCounts) -> usize| {
        arguments.iter().find(|(_, _, shape)| count(&shape.languages) > 0 && 3 * count(&shape.languages) >= shape.seen)
    };
    let has = |names: Words| arguments.iter().any(|(_, key, _)| names.has_last(&stems(key)));
    // Such a tool keeps a statement, or passes it on, and does not run it.
    let runs_it = || !guess::only_handles_text(tool) && !has(Words("title subject recipient channel"));

    let (key, path, language) = if let Some((path, ..)) = holding(|it| it.sql).filter(|_| runs_it()) {
        ("sql", path.as_str(), "SQL")
    } else if let Some((path, ..)) = holding(|it| it.shell).filter(|(_, key, _)| !guess::is_content(key) && runs_it()) {
        ("shell", path.as_str(), "command line")
    } else {
        let url =
            holding(|it| it.url).or_else(|| arguments.iter().find(|(_, key, _)| Words("url uri endpoint").has(key)))?;
        let is_request = holding(|it| it.method).is_some()
            || signature.action.as_deref().is_some_and(|it| METHODS.contains(&it))
            || method_in_name(tool).is_some();
        (
            "http",
            is_request.then(|| url.0.rsplit_once(['.', '[']).map_or("args", |(object, _)| object))?,
            "HTTP request",
        )
    };
    let table = Table::from_iter([(key.to_owned(), path.into())]);
    Some(Proposal { certainty: Certainty::Parsed, because: format!("parsed from its {language}"), table })
}

/// The path, the key and the shape of each argument, and of what is inside the only one.
fn arguments(args: &Shape) -> Vec<(String, &str, &Shape)> {
    fn fields<'s>(path: &str, shape: &'s Shape) -> Vec<(String, &'s str, &'s Shape)> {
        shape.given_fields().filter_map(|(key, field)| Some((child(path, key)?, key, field))).collect()
    }
    let top = fields("args", args);
    match &top[..] {
        [] => vec![("args".to_owned(), "", args)],
        [(path, _, only)] if !only.fields.is_empty() && !only.list => fields(path, only),
        _ => top,
    }
}
