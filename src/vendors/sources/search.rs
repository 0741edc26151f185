//! A search of a trace store, in no vendor's words.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

/// A stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Window {
    /// Its first instant.
    pub from: DateTime<Utc>,
    /// Its last.
    pub to: DateTime<Utc>,
}

impl Window {
    /// A single instant.
    pub fn at(time: DateTime<Utc>) -> Self {
        Self { from: time, to: time }
    }

    /// The shortest window that holds both.
    pub fn spanning(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// The time between the two; zero if they touch.
    pub fn distance(self, other: Self) -> TimeDelta {
        (self.from - other.to).max(other.from - self.to).max(TimeDelta::zero())
    }

    /// Both ends in RFC 3339. Absolute times, because relative ones would move between pages.
    pub(super) fn rfc3339(self) -> [String; 2] {
        [self.from, self.to].map(|time| time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

/// Which spans make a trace match.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Any span of this conversation, whatever its service.
    Session(String),
    /// Tool calls with this text in their arguments, whatever their service.
    Value(String),
    /// The tool calls of the search's services; with none, of every service.
    ToolCalls,
}

/// One search.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Search {
    /// What to find.
    pub target: Target,
    /// The agents' services. A store that is divided by service looks only in these, whatever the target.
    pub services: Vec<String>,
    /// When the matching spans started.
    pub window: Window,
    /// Stop once this many traces are found.
    pub limit: usize,
}

/// The result of a search.
#[derive(Debug, Default)]
pub struct Found {
    /// One for each trace, in no order.
    pub hits: Vec<Hit>,
    /// Whether there may be other matches. A shorter window will show them.
    pub more: bool,
}

/// A trace that matched.
#[derive(Clone, Debug)]
pub struct Hit {
    /// As the store spells it.
    pub trace_id: String,
    /// When its matching spans started.
    pub when: Window,
    /// Those spans in the vendor's format, from stores whose searches return spans in full.
    pub excerpt: Option<Vec<u8>>,
}

/// The conditions in brackets, joined by the query language's `or`.
pub(super) fn any_of(conditions: impl IntoIterator<Item = String>, or: &str) -> String {
    format!("({})", Vec::from_iter(conditions).join(&format!(" {or} ")))
}

/// `text` as a JSON string, which is also a string in every store's query language.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
