//! A model's own clusters and overview, which a summary keeps beside the rules'.

use serde::{Deserialize, Serialize};

use super::{Cluster, Overview};
use crate::analysis::trace::text::one_line;

const MAX_NAME_CHARS: usize = 120;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ModelSummary {
    /// Its name, or both names if a first pass had a share.
    pub(crate) model: String,
    /// Absent if the model gave none, or if the period was not wholly read.
    #[serde(flatten)]
    pub(crate) overview: Option<Overview>,
    /// The gravest first. Each flagged session is in exactly one.
    pub(crate) anomaly_clusters: Vec<Cluster>,
}

impl ModelSummary {
    /// What goes before its words wherever they are shown.
    pub(crate) fn label(&self) -> String {
        format!("Added by the model {}", one_line(&self.model, MAX_NAME_CHARS))
    }
}
