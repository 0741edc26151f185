//! A pause for a person's approval, which frameworks raise as an exception and tracers record as a failure.

use super::Name;

/// Stands in place of the exception's text. That is the question put to the person, and may read like any error.
pub(super) const NOTICE: Name = arcstr::literal!("paused for approval, and did not run");

/// Those of LangGraph, Pydantic AI, Strands and CrewAI.
const EXCEPTIONS: [&str; 5] =
    ["GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "InterruptException", "HumanFeedbackPending"];

/// Whether an exception's type, or a text that starts with it, is that of a pause.
pub(super) fn is_pause(error: &str) -> bool {
    let path = error.split(|c: char| !c.is_alphanumeric() && !matches!(c, '.' | '_')).next().unwrap_or_default();
    // As a string, LangGraph's exception is only the list of its questions.
    path.rsplit('.').next().is_some_and(|class| EXCEPTIONS.contains(&class))
        || error.trim_start_matches(['(', '[']).starts_with("Interrupt(value=")
}
