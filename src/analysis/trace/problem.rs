//! What was wrong with the input, short of making a whole file unreadable.

use std::fmt;

/// Something that could not be read, or whose meaning is in doubt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct InputProblem {
    pub(crate) kind: ProblemKind,
    /// Where it is, and what is wrong.
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProblemKind {
    /// It may have been a call.
    UnreadableRecord,
    /// A line of a log that holds no call.
    StrayLine,
    /// Bytes that are not UTF-8, which were replaced.
    InvalidEncoding,
    /// A field that looks as if it matters, whose name or value is not known.
    UnknownField,
    /// A time or a duration whose unit or zone is not known.
    UnclearTime,
    /// Spans that were read, and that misstate who made their calls.
    FaultyTracing,
}

impl InputProblem {
    /// Whether something was skipped or may have been misread.
    pub(crate) fn concerns_reading(&self) -> bool {
        self.kind != ProblemKind::FaultyTracing
    }

    pub(crate) fn new(kind: ProblemKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl fmt::Display for InputProblem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}
