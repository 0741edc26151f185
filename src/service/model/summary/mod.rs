//! Has a model cluster flagged sessions: in one prompt if they fit, and otherwise in parts that are then merged.

mod merge;
mod overview;
mod part;

use std::collections::{BTreeMap, BTreeSet};

use self::merge::Merge;
use self::part::{KnownClusters, Part};
use super::run::{ModelRun, Task};
use super::{Attempt, ModelClient, Outcome};
use crate::analysis::anomaly::{
    Account, Cluster, Dimension, Flagged, LOW_CONFIDENCE, ModelSummary, Overview, Summary, by_kind,
};

/// What the operator wants of a summary.
#[derive(Clone, Copy)]
pub(crate) struct SummaryBrief<'a> {
    pub policy: &'a str,
    pub rubric: &'a str,
    pub dimension: Dimension,
}

/// One summary's dealings with its models.
pub(crate) struct Summarizer<'a> {
    pub model: &'a ModelClient,
    /// A cheaper one, which hands on what it fails at or is not sure of.
    pub first_pass: Option<&'a ModelClient>,
    pub brief: SummaryBrief<'a>,
    pub tokens_today: u64,
    pub attempts: Vec<Attempt>,
}

impl Summarizer<'_> {
    /// The rules' clusters, and beside them the model's.
    pub async fn account(&mut self, sessions: &[Flagged], reviewed: usize, earlier: &[Summary]) -> Account {
        let mut account = Account { clusters: by_kind(sessions, usize::MAX, reviewed), ..Account::default() };
        if sessions.is_empty() {
            return account;
        }
        let (mut summary, mut overviews) = match self.cluster_all(sessions, reviewed, earlier).await {
            Ok(clustered) => clustered,
            Err(outcome) => return Account { shortfall: Some(shortfall(outcome, "clusters")), ..account },
        };
        if overviews.len() == 1 {
            summary.overview = overviews.pop();
        } else {
            let merge = Merge {
                brief: self.brief,
                clusters: &summary.anomaly_clusters,
                reviewed,
                confidence_of_parts: overviews.iter().map(|part| part.confidence).sum::<f64>() / overviews.len() as f64,
                detail: self.model.settings.detail,
            };
            match self.ask(self.model, &merge).await {
                Ok(overview) => summary.overview = Some(overview),
                Err(outcome) => account.shortfall = Some(shortfall(outcome, "overview")),
            }
        }
        Account { model_summary: Some(summary), ..account }
    }

    /// Puts every session in exactly one cluster, or fails: counts of some would pass for counts of all.
    ///
    /// The overviews are those of each part.
    async fn cluster_all(
        &mut self,
        sessions: &[Flagged],
        reviewed: usize,
        earlier: &[Summary],
    ) -> Result<(ModelSummary, Vec<Overview>), Outcome> {
        // Like sessions next to each other, so that most parts have few sorts.
        let mut queue = Vec::from_iter(sessions);
        queue.sort_by_key(|session| &session.signature);
        let (mut rest, mut known) = (&queue[..], KnownClusters::default());
        earlier.iter().filter_map(Summary::model_clusters).flatten().for_each(|cluster| known.learn(cluster));

        let (mut clusters, mut overviews, mut models) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        while !rest.is_empty() {
            let (model, answer) = self.cluster(rest, reviewed, &known).await?;
            for cluster in answer.anomaly_clusters {
                rest = &rest[cluster.frequency..];
                known.learn(&cluster);
                add(&mut clusters, cluster);
            }
            overviews.push(answer.overview);
            models.insert(model);
        }
        if overviews.len() > 1 {
            // It is the one to merge them.
            models.insert(self.model.settings.name.clone());
        }
        let mut anomaly_clusters = Vec::from_iter(clusters.into_values());
        anomaly_clusters.iter_mut().for_each(|cluster| cluster.complete(sessions, reviewed));
        let model = Vec::from_iter(models).join(" and ");
        Ok((ModelSummary { model, overview: None, anomaly_clusters }, overviews))
    }

    /// Clusters the first few of `sessions`, and names the model that did.
    async fn cluster(
        &mut self,
        sessions: &[&Flagged],
        reviewed: usize,
        known: &KnownClusters,
    ) -> Result<(String, part::ClusterAnswer), Outcome> {
        let (brief, mut doubtful) = (self.brief, sessions);
        let part = |sessions, model| Part { brief, sessions, reviewed, known, model };
        if let Some(cheap) = self.first_pass
            && let Ok(answer) = self.ask(cheap, &part(sessions, &cheap.settings)).await
        {
            if answer.overview.confidence >= LOW_CONFIDENCE {
                return Ok((cheap.settings.name.clone(), answer));
            }
            doubtful = &sessions[..answer.anomaly_clusters.iter().map(|cluster| cluster.frequency).sum()];
        }
        let model = self.model;
        Ok((model.settings.name.clone(), self.ask(model, &part(doubtful, &model.settings)).await?))
    }

    async fn ask<T: Task>(&mut self, model: &ModelClient, task: &T) -> Result<T::Answer, Outcome> {
        let mut run = ModelRun::new(model, self.tokens_today);
        let answer = run.answer(task).await;
        self.tokens_today += run.attempts.iter().map(|attempt| attempt.tokens.total()).sum::<u64>();
        self.attempts.append(&mut run.attempts);
        answer
    }
}

fn shortfall(outcome: Outcome, missing: &str) -> String {
    match outcome {
        Outcome::OverBudget => format!("The model's token limits left no room, so it added no {missing}."),
        _ => format!("The model gave no usable answer, so it added no {missing}."),
    }
}

fn add(clusters: &mut BTreeMap<String, Cluster>, cluster: Cluster) {
    match clusters.get_mut(&cluster.pattern_cluster_id) {
        Some(same) => same.absorb(cluster),
        None => drop(clusters.insert(cluster.pattern_cluster_id.clone(), cluster)),
    }
}
