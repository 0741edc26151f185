//! The report, and its renderings.

mod analysis;
mod coverage;
mod detail;
mod lanes;
mod model;
mod note;
pub(crate) mod ocsf;
mod options;
mod phrases;
mod redaction;
pub(crate) mod text;

pub use self::analysis::analyze;
pub use self::detail::Detail;
pub use self::model::{Coverage, Gap, GapKind, Report, RiskLevel, Stage, Summary, Verdict};
pub(crate) use self::note::Note;
pub use self::options::Options;
pub(crate) use self::options::Scope;
pub(crate) use self::redaction::{FieldPath, Pattern, Redactor, has_pseudonym};
pub use crate::detect::{
    Evidence, Finding, InvolvedCall, Kind, Operation, RaceType, Relevance, Safeguard, Safeguards, SerialCheck,
    Severity, Suppressed,
};
