//! The overview of clusters that were found in several parts.

use serde_json::{Value, json};

use super::Brief;
use crate::anomaly::{Cluster, Overview};
use crate::explain::evidence::Room;
use crate::explain::grounding::Grounds;
use crate::explain::prompt::Purpose;
use crate::explain::run::Task;
use crate::explain::schema::{self, Faults, none_of};
use crate::trace::text::one_line;

pub(super) struct Merge<'a> {
    pub brief: Brief<'a>,
    pub clusters: &'a [Cluster],
    pub reviewed: usize,
    /// The whole is no surer than its parts.
    pub confidence_of_parts: f64,
}

impl Task for Merge<'_> {
    const PURPOSE: Purpose = Purpose::Merge;
    const ATTEMPTS: usize = 4;
    const IS_PATIENT: bool = true;
    type Shown = Grounds;
    type Answer = Overview;

    fn select(&self, tokens: u32) -> Option<(String, Grounds)> {
        let mut room = Room(tokens);
        let mut document = room.admit(json!({
            "policy": self.brief.policy,
            "sessions_reviewed": self.reviewed,
            "sessions_flagged": self.clusters.iter().map(|cluster| cluster.frequency).sum::<usize>(),
            "clusters": [],
        }))?;
        let mut gravest_first = Vec::from_iter(self.clusters);
        gravest_first.sort_by(|a, b| b.severity_score.total_cmp(&a.severity_score));
        let show = |it: &Cluster| json!({ "name": it.cluster_name, "description": it.description, "severity": it.severity, "sessions": it.frequency });
        document["clusters"] =
            gravest_first.into_iter().map_while(|cluster| room.admit(show(cluster))).collect::<Value>();
        let json = document.to_string();
        let grounds = Grounds::new(&json, "");
        Some((json, grounds))
    }

    fn check(&self, text: &str, grounds: &Grounds) -> Result<Overview, Faults> {
        let overview: Overview = schema::MERGE.read(text)?;
        none_of(prose_faults(&overview, grounds))?;
        let confidence = (overview.confidence.min(self.confidence_of_parts) * 100.0).round() / 100.0;
        Ok(Overview { confidence, ..tidy(overview) })
    }
}

pub(super) fn prose_faults(overview: &Overview, grounds: &Grounds) -> Faults {
    let inventions = [&overview.executive_summary, &overview.overall_assessment].map(|prose| grounds.inventions(prose));
    inventions.concat().into_iter().map(|invention| format!("The overview has {invention}")).collect()
}

/// On one line, a sentence cannot pass for another part of a message.
pub(super) fn tidy(overview: Overview) -> Overview {
    let [executive_summary, overall_assessment] =
        [overview.executive_summary, overview.overall_assessment].map(|prose| one_line(&prose, usize::MAX));
    Overview { executive_summary, overall_assessment, ..overview }
}
