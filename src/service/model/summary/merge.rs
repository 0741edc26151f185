//! The overview of clusters that were found in several parts.

use serde_json::{Value, json};

use super::{SummaryBrief, overview};
use crate::analysis::anomaly::{Cluster, Overview};
use crate::analysis::report::Detail;
use crate::service::model::evidence::TokenBudget;
use crate::service::model::grounding::KnownFacts;
use crate::service::model::prompt::Purpose;
use crate::service::model::run::Task;
use crate::service::model::schema::{self, Faults, none_of};

pub(super) struct Merge<'a> {
    pub brief: SummaryBrief<'a>,
    pub clusters: &'a [Cluster],
    pub reviewed: usize,
    /// The whole is no surer than its parts.
    pub confidence_of_parts: f64,
    pub detail: Detail,
}

impl Task for Merge<'_> {
    const PURPOSE: Purpose = Purpose::Merge;
    const ATTEMPTS: usize = 4;
    const DEADLINE_PER_ATTEMPT: bool = true;
    type Shown = KnownFacts;
    type Answer = Overview;

    fn select(&self, tokens: u32, instructions: &str) -> Option<(Value, KnownFacts)> {
        let mut budget = TokenBudget(tokens);
        let mut document = budget.admit(json!({
            "policy": self.brief.policy,
            "sessions_reviewed": self.reviewed,
            "sessions_flagged": self.clusters.iter().map(|cluster| cluster.frequency).sum::<usize>(),
            "clusters": [],
        }))?;
        let mut gravest_first = Vec::from_iter(self.clusters);
        gravest_first.sort_by(|a, b| b.severity_score.total_cmp(&a.severity_score));
        document["clusters"] =
            gravest_first.into_iter().map_while(|cluster| budget.admit(self.show(cluster))).collect();
        let grounds = KnownFacts::new(&document, instructions);
        Some((document, grounds))
    }

    fn check(&self, text: &str, grounds: &KnownFacts) -> Result<Overview, Faults> {
        let answer: Overview = schema::MERGE.read(text)?;
        none_of(overview::faults(&answer, self.clusters, grounds))?;
        let confidence = (answer.confidence.min(self.confidence_of_parts) * 100.0).round() / 100.0;
        Ok(Overview { confidence, ..overview::tidy(answer) })
    }
}

impl Merge<'_> {
    fn show(&self, cluster: &Cluster) -> Value {
        let mut shown =
            json!({ "id": cluster.pattern_cluster_id, "severity": cluster.severity, "sessions": cluster.frequency });
        // A first pass that saw values may have quoted them.
        if self.detail == Detail::Full {
            shown["name"] = cluster.cluster_name.as_str().into();
            shown["description"] = cluster.description.as_str().into();
        }
        shown
    }
}
