//! Bytes to tool calls.
//!
//! A format turns a document into raw spans, the conventions say what each span was, and `assemble` joins them
//! into one history: who made each call, and in which turn.

mod assemble;
mod conventions;
mod formats;
mod history;
mod json;
mod parsed;
mod pause;
mod payload;
mod problem;
mod recording;
mod span;
mod stored;
pub(crate) mod text;
mod time;
mod wrappers;

pub(crate) use assemble::is_same_environment;
pub(crate) use conventions::search_keys;
pub use formats::ReadError;
pub(crate) use formats::export::OtlpEncoding;
pub(crate) use formats::plain::PlainCall;
pub(crate) use formats::status::denies_an_error;
pub use history::History;
pub(crate) use history::{Actor, ActorId, Change, ExportedFinding, Interval, Moment, Origin, ToolCall, ToolDefinition};
use parsed::ParsedPayload;
pub(crate) use parsed::{is_placeholder, parse_text};
pub(crate) use payload::Payload;
pub(crate) use problem::{InputProblem, ProblemKind};
pub use recording::Recording;
pub(crate) use recording::TraceOutline;
pub(crate) use stored::{Rewrite, StoredSpan};
pub(crate) use time::Time;

/// An id or a name. Many calls repeat each one, so they share it.
pub(crate) type Name = arcstr::ArcStr;
