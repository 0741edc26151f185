//! The ways in which a session can be flagged, in a product lead's words.

use serde::{Serialize, Serializer};

use crate::analysis::report::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AnomalyKind {
    Finding(Kind),
    FailedUpdate,
    ErrorRun,
    InvalidArguments,
    RepeatedCalls,
    Flagged,
}

impl AnomalyKind {
    /// It is also the id of its cluster.
    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::Finding(kind) => kind.name(),
            Self::FailedUpdate => "failed_update",
            Self::ErrorRun => "error_run",
            Self::InvalidArguments => "invalid_arguments",
            Self::RepeatedCalls => "repeated_calls",
            Self::Flagged => "flagged",
        }
    }

    /// A heading, and what happened in a session that has it.
    pub(super) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Finding(kind) => (kind.rule().general.heading, kind.rule().general.story),
            Self::FailedUpdate => {
                ("Changes that did not go through", "the agent tried to change something, and the tool gave an error")
            }
            Self::ErrorRun => ("Stuck on errors", "three or more tool calls in a row failed"),
            Self::InvalidArguments => {
                ("Malformed requests", "the agent called a tool with arguments that its schema forbids")
            }
            Self::RepeatedCalls => {
                ("Going in circles", "the agent made the same call three or more times, and got the same answer")
            }
            Self::Flagged => ("Flagged from outside", "a monitor, an eval or a reviewer raised a concern"),
        }
    }
}

impl Serialize for AnomalyKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id())
    }
}
