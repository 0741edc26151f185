//! A search of a trace store, in no vendor's words.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

use super::{Extent, Spans};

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

    /// Whether all of `other` is in it.
    pub fn holds(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    /// Longer by `margin` at each end.
    pub fn widened(self, margin: TimeDelta) -> Self {
        Self { from: self.from - margin, to: self.to + margin }
    }

    /// Both ends in RFC 3339. Absolute times, because relative ones would move between pages.
    pub(super) fn rfc3339(self) -> [String; 2] {
        [self.from, self.to].map(|time| time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

/// Which spans make a trace match.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Any span of one of these conversations, whatever its service.
    Sessions(Vec<String>),
    /// Tool calls with one of these texts in their arguments, whatever their service. A store may add others.
    Values(Vec<String>),
    /// The tool calls of the search's services; with none, of every service.
    ToolCalls,
    /// The tool calls of every service but the search's.
    OtherServices,
}

impl Target {
    /// How much of each trace a search for it returns.
    pub(super) fn extent(&self) -> Option<Extent> {
        match self {
            Self::Sessions(_) => None,
            Self::Values(_) => Some(Extent::Matches),
            Self::ToolCalls | Self::OtherServices => Some(Extent::ToolCalls),
        }
    }
}

/// One search.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Search {
    /// What to find.
    pub target: Target,
    /// The agents' services.
    pub services: Vec<String>,
    /// When the matching spans started.
    pub window: Window,
    /// Stop once this many traces are found.
    pub limit: usize,
}

/// The projects of a store that may hold agents.
pub(super) struct Projects<P> {
    /// Those of the search's services.
    pub own: Vec<P>,
    pub others: Vec<P>,
    /// The settings list none and the store has too many to try, so `others` is empty.
    pub are_too_many: bool,
}

impl<P> Projects<P> {
    pub fn all(mut self) -> Vec<P> {
        self.own.append(&mut self.others);
        self.own
    }

    /// Those to search, and whether any that may have a match are left out.
    pub fn of(self, search: &Search) -> (Vec<P>, bool) {
        let (has_services, are_too_many) = (!search.services.is_empty(), self.are_too_many);
        match search.target {
            Target::ToolCalls if has_services => (self.own, false),
            Target::OtherServices if has_services => (self.others, are_too_many),
            Target::Sessions(_) => (self.all(), false),
            _ => (self.all(), are_too_many),
        }
    }
}

/// The result of a search.
#[derive(Debug)]
pub struct Found<Excerpt = Spans> {
    /// One for each trace, in no order.
    pub hits: Vec<Hit<Excerpt>>,
    /// Whether there may be other matches. A shorter window will show them.
    pub more: bool,
    /// Whether the store has projects that were not searched, and that its settings do not rule out.
    pub skipped_projects: bool,
}

impl<Excerpt> Default for Found<Excerpt> {
    fn default() -> Self {
        Self { hits: Vec::new(), more: false, skipped_projects: false }
    }
}

/// A trace that matched.
#[derive(Clone, Debug)]
pub struct Hit<Excerpt = Spans> {
    /// As the store spells it.
    pub trace_id: String,
    /// When its matching spans started.
    pub when: Window,
    /// Where to look for it, in a store that is divided into projects.
    pub project: Option<String>,
    /// The matching tool calls, unless only a fetch by id gives them all in full.
    pub excerpt: Option<Excerpt>,
}

/// The conditions in brackets, joined by the query language's `or`.
pub(super) fn any_of(conditions: impl IntoIterator<Item = String>, or: &str) -> String {
    format!("({})", Vec::from_iter(conditions).join(&format!(" {or} ")))
}

/// `text` as a JSON string, which is also a string in every store's query language.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// `text` as 32 hex digits. Some stores drop leading zeros, and some senders write ids as UUIDs.
pub(super) fn otel_trace_id(text: &str) -> Option<String> {
    let hex = uuid::Uuid::try_parse(text).map_or_else(|_| text.to_ascii_lowercase(), |id| id.simple().to_string());
    let valid = (1..=32).contains(&hex.len()) && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    valid.then(|| format!("{hex:0>32}"))
}
