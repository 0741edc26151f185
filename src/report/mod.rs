//! The report, and its renderings.

mod model;
mod options;

pub use model::{Coverage, Gap, GapKind, Report, RiskLevel, Stage, Summary, Verdict};
pub use options::Options;
pub(crate) use options::Scope;

pub use crate::detect::{
    Evidence, Finding, InvolvedCall, Kind, Operation, RaceType, Relevance, Safeguard, Safeguards, SerialCheck,
    Severity, Suppressed,
};
