//! What an operator adds to the built-in rules.

use regex::Regex;
use serde::Deserialize;
use serde_json_path::JsonPath;

use super::{Category, Span};
use crate::analysis::trace::{Payload, ToolCall};

const MAX_PATTERN_BYTES: usize = 1024;
/// Longer paths are mistakes, and the JSONPath parser recurses on brackets.
const MAX_PATH_BYTES: usize = 256;
const MAX_BRACKETS: usize = 8;

/// A regular expression for private text.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(Regex);

impl Pattern {
    pub(super) fn find(&self, text: &str) -> impl Iterator<Item = Span> {
        self.0.find_iter(text).map(|found| (found.range(), Category::Personal))
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        if source.len() > MAX_PATTERN_BYTES {
            return Err(format!("a pattern may have at most {MAX_PATTERN_BYTES} bytes; split it"));
        }
        // The rest of the parser's message repeats the pattern, which may spell out a secret.
        let fault = |error: regex::Error| error.to_string().lines().next_back().unwrap_or_default().to_owned();
        let pattern = Regex::new(&source).map_err(|error| format!("not a regular expression ({})", fault(error)))?;
        if pattern.is_match("") {
            return Err("this pattern matches empty text; use + where it has * or ?".into());
        }
        Ok(Self(pattern))
    }
}

/// A place in a call's arguments or result, such as `args.customer.name`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct FieldPath {
    is_in_result: bool,
    pub(super) within: JsonPath,
}

impl FieldPath {
    /// The part of a call that it starts from.
    pub(super) fn root<'c>(&self, call: &'c ToolCall) -> &'c Payload {
        if self.is_in_result { &call.result } else { &call.args }
    }
}

impl TryFrom<String> for FieldPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_PATH_BYTES || text.matches(['[', '(']).count() > MAX_BRACKETS {
            return Err(format!("a path may have at most {MAX_PATH_BYTES} bytes and {MAX_BRACKETS} brackets"));
        }
        let (root, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        if !["args", "result"].contains(&root) {
            return Err("a path starts with args or result, as in \"args.customer.name\"".into());
        }
        let within = JsonPath::parse(&format!("${rest}"))
            .map_err(|error| format!("not a path ({error}); write a key with other characters as args['my-key']"))?;
        Ok(Self { is_in_result: root == "result", within })
    }
}
