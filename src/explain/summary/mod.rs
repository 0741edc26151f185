//! Has a model cluster flagged sessions: in one prompt if they fit, and otherwise in parts that are then merged.

mod merge;
mod part;

use std::collections::BTreeMap;

use self::merge::Merge;
use self::part::{Known, Part};
use super::run::{Run, Task};
use super::{Attempt, Explainer, Outcome};
use crate::anomaly::{Account, Cluster, Dimension, Flagged, LOW_CONFIDENCE, Summary, by_kind};

/// What the operator wants of a summary.
#[derive(Clone, Copy)]
pub(crate) struct Brief<'a> {
    pub policy: &'a str,
    pub rubric: &'a str,
    pub dimension: Dimension,
}

/// One summary's dealings with its models.
pub(crate) struct Summarist<'a> {
    pub model: &'a Explainer,
    /// A cheaper one, which hands on what it fails at or is not sure of.
    pub first_pass: Option<&'a Explainer>,
    pub brief: Brief<'a>,
    pub tokens_today: u64,
    pub attempts: Vec<Attempt>,
}

impl Summarist<'_> {
    /// Every session ends up in exactly one cluster. Those that no model got to are clustered by their kind.
    pub async fn account(&mut self, sessions: &[Flagged], reviewed: usize, earlier: &[Summary]) -> Account {
        // Like sessions next to each other, so that most parts have few sorts.
        let mut queue = Vec::from_iter(sessions);
        queue.sort_by_key(|session| &session.signature);
        let (mut rest, mut known) = (&queue[..], Known::default());
        earlier.iter().flat_map(|summary| &summary.anomaly_clusters).for_each(|cluster| known.learn(cluster));

        let (mut clusters, mut overviews, mut failure) = (BTreeMap::new(), Vec::new(), None);
        while !rest.is_empty() && failure.is_none() {
            match self.cluster(rest, reviewed, &known).await {
                Ok((model, answer)) => {
                    for cluster in answer.anomaly_clusters {
                        rest = &rest[cluster.frequency..];
                        known.learn(&cluster);
                        add(&mut clusters, cluster);
                    }
                    overviews.push((model, answer.overview));
                }
                Err(outcome) => {
                    failure = Some((outcome, format!("{} of the flagged sessions are clustered by rule", rest.len())))
                }
            }
        }
        by_kind(rest.iter().copied(), 1, reviewed).into_iter().for_each(|cluster| add(&mut clusters, cluster));
        let mut clusters = Vec::from_iter(clusters.into_values());
        clusters.iter_mut().for_each(|cluster| cluster.illustrate(sessions));

        let overview = match overviews.len() {
            _ if failure.is_some() => None,
            0 | 1 => overviews.pop(),
            _ => {
                let doubt = overviews.iter().map(|(_, part)| part.confidence).sum::<f64>() / overviews.len() as f64;
                let merge = Merge { brief: self.brief, clusters: &clusters, reviewed, confidence_of_parts: doubt };
                let merged = self.ask(self.model, &merge).await;
                failure = merged.as_ref().err().map(|outcome| (*outcome, "the overview is written by rule".into()));
                merged.ok().map(|overview| (self.model.settings.name.clone(), overview))
            }
        };
        let shortfall = failure.map(|(outcome, effect)| match outcome {
            Outcome::OverBudget => format!("The model's token limits left no room, so {effect}."),
            _ => format!("The model gave no usable answer, so {effect}."),
        });
        Account { clusters, overview, shortfall }
    }

    /// Clusters the first few of `sessions`, and names the model that did.
    async fn cluster(
        &mut self,
        sessions: &[&Flagged],
        reviewed: usize,
        known: &Known,
    ) -> Result<(String, part::Answer), Outcome> {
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

    async fn ask<T: Task>(&mut self, model: &Explainer, task: &T) -> Result<T::Answer, Outcome> {
        let mut run = Run::new(model, self.tokens_today);
        let answer = run.answer(task).await;
        self.tokens_today += run.attempts.iter().map(|attempt| attempt.tokens.total()).sum::<u64>();
        self.attempts.append(&mut run.attempts);
        answer
    }
}

fn add(clusters: &mut BTreeMap<String, Cluster>, cluster: Cluster) {
    match clusters.get_mut(&cluster.pattern_cluster_id) {
        Some(same) => same.absorb(cluster),
        None => drop(clusters.insert(cluster.pattern_cluster_id.clone(), cluster)),
    }
}
