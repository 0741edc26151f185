//! What is wrong with a configuration, and where.

use std::fmt;
use std::path::Path;

/// A configuration that cannot be used. It reads `FILE:LINE:COLUMN: KEY: what is wrong; the fix`.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Error {
    place: String,
    message: String,
}

impl Error {
    pub(super) fn in_file(path: &Path, message: impl fmt::Display) -> Self {
        Self { place: path.display().to_string(), message: message.to_string() }
    }

    pub(super) fn at(path: &Path, text: &str, offset: Option<usize>, message: String) -> Self {
        let Some(before) = offset.and_then(|offset| text.get(..offset)) else { return Self::in_file(path, message) };
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Self { place: format!("{}:{line}:{column}", path.display()), message }
    }
}

/// A problem with one key, before its line has been looked up.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub key: Vec<PathSegment>,
    pub message: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum PathSegment {
    Key(String),
    Index(usize),
}

impl Fault {
    pub fn new(key: &[&str], message: impl Into<String>) -> Self {
        Self { key: key.iter().map(|&name| PathSegment::Key(name.into())).collect(), message: message.into() }
    }

    /// The same fault, as seen from the table or list that holds the key.
    pub fn inside(mut self, step: PathSegment) -> Self {
        self.key.insert(0, step);
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.key.iter().enumerate() {
            let dot = if position == 0 { "" } else { "." };
            match step {
                PathSegment::Key(name) if is_bare(name) => write!(f, "{dot}{name}")?,
                PathSegment::Key(name) => write!(f, "{dot}{name:?}")?,
                PathSegment::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.key.is_empty() { "" } else { ": " }, self.message)
    }
}

/// Whether TOML lets this key be written without quotes.
pub(super) fn is_bare(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
}
