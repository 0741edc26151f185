//! A place in a call, such as `args.sku`: JSONPath without its leading `$.`.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json_path::JsonPath;

use crate::analysis::meaning::words::{Words, stems};
use crate::analysis::trace::Name;

/// Longer paths are mistakes, and the JSONPath parser recurses on brackets.
const MAX_LENGTH: usize = 256;
const MAX_BRACKETS: usize = 8;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Path {
    text: String,
    pub(crate) root: Root,
    /// What follows the root, if anything.
    pub(crate) rest: Option<JsonPath>,
    /// What follows is just `last_name`, as in most paths.
    pub(crate) is_member: bool,
    last_name: Name,
    /// Its last name says that it holds a file's path.
    pub(crate) is_file: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    Args,
    Result,
    Session,
    Service,
    Host,
    Attributes,
}

impl Path {
    /// The field that the path ends in.
    pub(crate) fn last_name(&self) -> &Name {
        &self.last_name
    }

    /// The keys that lead to it among the arguments; `None` if it is elsewhere, or takes more than keys.
    pub(crate) fn argument_keys(&self) -> Option<Vec<&str>> {
        let (mut keys, mut rest) = (Vec::new(), self.text.strip_prefix("args")?);
        while !rest.is_empty() {
            let (key, after) = match rest.strip_prefix('.') {
                Some(rest) => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
                None => rest.strip_prefix("['")?.split_once("']")?,
            };
            keys.push(Some(key).filter(|key| !matches!(*key, "" | "*"))?);
            rest = after;
        }
        Some(keys).filter(|keys| !keys.is_empty())
    }

    /// What follows the root and its dot. An attribute's key holds dots of its own.
    pub(crate) fn dotted_key(&self) -> Option<&str> {
        self.text.split_once('.').map(|(_, key)| key)
    }
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_LENGTH || text.matches(['[', '(']).count() > MAX_BRACKETS {
            return Err(format!("a path may have {MAX_LENGTH} bytes and {MAX_BRACKETS} brackets at most"));
        }
        let text = text.trim().trim_start_matches("$.").to_owned();
        let (root, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        let root = match root {
            "args" => Root::Args,
            "result" => Root::Result,
            "session" => Root::Session,
            "service" => Root::Service,
            "host" => Root::Host,
            "attributes" => Root::Attributes,
            _ => {
                return Err(format!(
                    "the path `{text}` must start with args, result, session, service, host or attributes"
                ));
            }
        };
        let invalid =
            |error| format!("`{text}` is not a path ({error}); write a key with other characters as args['my-key']");
        let rest = (!rest.is_empty()).then(|| JsonPath::parse(&format!("${rest}"))).transpose().map_err(invalid)?;
        let mut names = text.rsplit(['.', '[', ']', '\'', '"']);
        let last_name: Name = names.find(|name| name.contains(char::is_alphabetic)).unwrap_or_default().into();
        let is_file = Words("path file filename filepath dir directory folder").has_last(&stems(&last_name));
        let is_member = text.split_once('.').is_some_and(|(root, key)| !root.contains('[') && key == &*last_name);
        Ok(Self { root, rest, is_member, last_name, is_file, text })
    }
}

/// The path of `key` in the object at `parent`; `None` if no path can say it.
pub(crate) fn child(parent: &str, key: &str) -> Option<String> {
    let is_plain = key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_quotable = !key.contains(|c: char| c.is_control() || "'\\{}[]()".contains(c));
    let path = if is_plain { format!("{parent}.{key}") } else { format!("{parent}['{key}']") };
    (is_quotable && path.len() <= MAX_LENGTH).then_some(path)
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
