//! The report, and its renderings.

pub(crate) mod brief;
mod build;
mod cause;
mod coverage;
mod crossings;
pub(crate) mod csv;
mod detail;
mod edges;
mod evidence;
mod groups;
pub(crate) mod html;
mod lanes;
mod lead;
pub(crate) mod markup;
mod model;
mod named;
mod note;
pub(crate) mod ocsf;
mod options;
mod phrases;
mod remarks;
mod repair_list;
mod review;
mod select;
pub(crate) mod text;

pub(crate) use self::build::build;
pub(crate) use self::cause::compare_versions;
pub use self::cause::{Cause, CauseVersion, Regression};
pub(crate) use self::coverage::coverage;
pub(crate) use self::crossings::{
    Claim, CrossingContext, Judgement, ModelJudgements, PendingQuestions, Question, QuestionLimits, Quote, ShownCall,
};
pub(crate) use self::detail::Detail;
pub(crate) use self::evidence::KeptCalls;
pub use self::model::{
    Coverage, CrossingCounts, Gap, GapKind, NamedRecord, Report, RiskLevel, Stage, Summary, Verdict,
};
pub(crate) use self::note::Note;
pub use self::options::Options;
pub(crate) use self::options::Scope;
pub use self::remarks::{EarlierFinding, IntentMismatch};
pub(crate) use self::repair_list::{DamagedRecord, Harm, Repaired, damaged_records};
pub(crate) use self::review::{Decision, Review, Words};
pub(crate) use self::select::select;
pub use crate::analysis::detect::{
    Evidence, Finding, InvolvedCall, Kind, ModelExplanation, Operation, RaceType, Relevance, Repair, Safeguard,
    Safeguards, SerialCheck, Severity, Suppressed,
};
