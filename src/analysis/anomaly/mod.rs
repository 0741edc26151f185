//! Anomaly summaries: which sessions went wrong, and in what ways, for somebody who reads about it afterwards.
//!
//! Sessions are flagged by rule or by the caller, never by a model. A model may add its own grouping and
//! words, beside the rules'.

mod checks;
mod cluster;
mod events;
mod kind;
mod markdown;
mod model_summary;
mod record;
mod sessions;
mod stated_writes;
mod summary;

pub(crate) use self::cluster::{Cluster, Grade, by_kind};
pub(crate) use self::model_summary::ModelSummary;
pub(crate) use self::record::{CitedCall, cited_calls};
pub(crate) use self::sessions::{Dimension, Flag, Flagged, flagged};
pub(crate) use self::stated_writes::{StatedWrite, stated_writes};
pub(crate) use self::summary::{Account, LOW_CONFIDENCE, Overview, Summary};
