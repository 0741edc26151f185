//! The report, and its renderings.

mod analysis;
mod build;
mod coverage;
mod detail;
mod edges;
mod evidence;
pub(crate) mod html;
mod lanes;
pub(crate) mod markup;
mod model;
mod note;
pub(crate) mod ocsf;
mod options;
mod phrases;
mod prevention;
mod redaction;
mod remarks;
mod review;
mod select;
pub(crate) mod text;

pub use self::analysis::analyze;
pub use self::detail::Detail;
pub(crate) use self::evidence::{KeptCalls, kept_calls};
pub use self::model::{Coverage, Gap, GapKind, Report, RiskLevel, Stage, Summary, Verdict};
pub(crate) use self::note::Note;
pub use self::options::Options;
pub(crate) use self::options::Scope;
pub(crate) use self::prevention::Prevention;
pub(crate) use self::redaction::{FieldPath, HistoryMask, Pattern, Redactor, has_pseudonym};
pub use self::remarks::{EarlierFinding, IntentMismatch};
pub(crate) use self::review::{Decision, Review, Words};
pub use crate::detect::{
    Evidence, Finding, InvolvedCall, Kind, ModelExplanation, Operation, RaceType, Relevance, Safeguard, Safeguards,
    SerialCheck, Severity, Suppressed,
};
