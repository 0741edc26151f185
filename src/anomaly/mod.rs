//! Anomaly summaries: which sessions went wrong, and in what ways, for somebody who reads about it afterwards.
//!
//! Sessions are flagged by rule or by the caller, never by a model. A model may only group and describe them.

mod checks;
mod cluster;
mod deeds;
mod events;
mod kind;
mod markdown;
mod sessions;
mod summary;

pub(crate) use self::cluster::{Cluster, Grade, by_kind};
pub(crate) use self::deeds::{Deed, deeds};
pub(crate) use self::sessions::{Dimension, Flag, Flagged, flagged};
pub(crate) use self::summary::{Account, LOW_CONFIDENCE, Overview, Summary};
