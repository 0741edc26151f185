//! As many sessions as fit in one prompt, and the checks on how a model clusters them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{SummaryBrief, overview};
use crate::analysis::anomaly::{Cluster, Flagged, Overview, by_kind};
use crate::analysis::report::Detail;
use crate::analysis::trace::text::one_line;
use crate::service::model::Settings;
use crate::service::model::evidence::TokenBudget;
use crate::service::model::grounding::KnownFacts;
use crate::service::model::prompt::{Purpose, tokens_in};
use crate::service::model::run::Task;
use crate::service::model::schema::{self, Faults, none_of};

/// A session is shown with the first of these numbers of events that fits.
const EVENTS_TO_TRY: [usize; 4] = [12, 4, 1, 0];

/// The clusters that earlier summaries, and earlier parts of this one, have had.
#[derive(Default)]
pub(super) struct KnownClusters {
    /// Ids and names, the latest last.
    names: Vec<(String, String)>,
    id_by_signature: BTreeMap<String, String>,
}

impl KnownClusters {
    pub fn learn(&mut self, cluster: &Cluster) {
        let id = &cluster.pattern_cluster_id;
        self.names.retain(|(known, _)| known != id);
        self.names.push((id.clone(), cluster.cluster_name.clone()));
        self.id_by_signature.extend(cluster.signatures.iter().map(|signature| (signature.clone(), id.clone())));
    }
}

pub(super) struct Part<'a> {
    pub brief: SummaryBrief<'a>,
    pub sessions: &'a [&'a Flagged],
    pub reviewed: usize,
    pub known: &'a KnownClusters,
    pub model: &'a Settings,
}

#[derive(Deserialize)]
pub(super) struct ClusterAnswer {
    pub anomaly_clusters: Vec<Cluster>,
    #[serde(flatten)]
    pub overview: Overview,
}

pub(super) struct ShownSessions {
    sessions: usize,
    document: Value,
    instructions: String,
}

impl Task for Part<'_> {
    const PURPOSE: Purpose = Purpose::Summary;
    const ATTEMPTS: usize = 4;
    const DEADLINE_PER_ATTEMPT: bool = true;
    type Shown = ShownSessions;
    type Answer = ClusterAnswer;

    fn select(&self, tokens: u32, instructions: &str) -> Option<(Value, ShownSessions)> {
        let mut for_known = TokenBudget(tokens / 5);
        // A name that was written from values may quote them.
        let shows_names = self.model.detail == Detail::Full;
        let known = self.known.names.iter().rev();
        let known =
            known.map_while(|(id, name)| for_known.admit(json!({ "id": id, "name": shows_names.then_some(name) })));
        let SummaryBrief { policy, rubric, dimension } = self.brief;
        let mut budget = TokenBudget(tokens);
        let mut document = budget.admit(json!({
            "policy": policy, "rubric": rubric, "cluster_by": dimension, "sessions_reviewed": self.reviewed,
            "known_clusters": known.collect::<Value>(), "sessions": [],
        }))?;

        // The answer must repeat each id, and half of it is for words.
        let (mut for_ids, mut sessions) = (self.model.max_output_tokens.get() / 2, Vec::new());
        for session in self.sessions {
            // Only the first is abridged to fit. Another can wait for the next part.
            let tries = EVENTS_TO_TRY.into_iter().take(if sessions.is_empty() { usize::MAX } else { 1 });
            let shown = tries.map(|events| self.show(session, events)).find_map(|shown| budget.admit(shown));
            let Some((shown, left)) = shown.zip(for_ids.checked_sub(2 * tokens_in(&session.trace_id) + 2)) else {
                break;
            };
            sessions.push(shown);
            for_ids = left;
        }
        let count = sessions.len();
        document["sessions"] = sessions.into();
        (count > 0)
            .then(|| (document.clone(), ShownSessions { sessions: count, document, instructions: instructions.into() }))
    }

    fn check(&self, text: &str, shown: &ShownSessions) -> Result<ClusterAnswer, Faults> {
        let mut answer: ClusterAnswer = schema::SUMMARY.read(text)?;
        let (sessions, clusters) = (&self.sessions[..shown.sessions], &answer.anomaly_clusters);
        let counts = clusters.iter().map(|cluster| cluster.related_trace_ids.len());
        let grounds = KnownFacts::new(&shown.document, &shown.instructions)
            .with_amounts(counts.chain([sessions.len()]))
            .without_echoes_of([self.brief.policy]);
        let of_each = clusters.iter().flat_map(|cluster| self.faults_of(cluster, clusters, sessions, &grounds));
        none_of(of_each.chain(self.misplaced(clusters, sessions)))?;

        for cluster in &mut answer.anomaly_clusters {
            let own = sessions.iter().copied().filter(|session| cluster.related_trace_ids.contains(&session.trace_id));
            let own = Vec::from_iter(own);
            cluster.signatures = own.iter().map(|session| session.signature.clone()).collect();
            cluster.raise_to_floor(own, self.reviewed);
            for prose in [&mut cluster.cluster_name, &mut cluster.description, &mut cluster.severity_justification] {
                *prose = one_line(prose, usize::MAX);
            }
        }
        none_of(overview::faults(&answer.overview, &answer.anomaly_clusters, &grounds))?;
        Ok(ClusterAnswer { overview: overview::tidy(answer.overview), ..answer })
    }
}

impl Part<'_> {
    fn show(&self, session: &Flagged, events: usize) -> Value {
        let mut shown = json!(session.abridged(events, self.model.detail));
        shown["least_severity"] =
            json!(by_kind([session], usize::MAX, self.reviewed).iter().map(|it| it.severity).max());
        if let Some(id) = self.known.id_by_signature.get(&session.signature) {
            shown["cluster"] = id.as_str().into();
        }
        shown
    }

    fn faults_of(&self, cluster: &Cluster, all: &[Cluster], sessions: &[&Flagged], grounds: &KnownFacts) -> Faults {
        let Cluster { pattern_cluster_id: id, severity, severity_score, related_trace_ids: traces, frequency, .. } =
            cluster;
        let invented = traces.iter().filter(|trace| sessions.iter().all(|session| session.trace_id != **trace));
        let mut faults = Vec::from_iter(invented.map(|trace| format!("There is no trace {trace:?} in the evidence")));
        if *frequency != traces.len() {
            faults.push(format!("The frequency of {id} must be {}, the number of its related_trace_ids", traces.len()));
        }
        if !severity.scores().contains(severity_score) {
            faults.push(format!("{id} is {severity}, so its severity_score must be in {:?}", severity.scores()));
        }
        if all.iter().filter(|other| other.pattern_cluster_id == *id).count() > 1 {
            faults.push(format!("Two clusters have the id {id}; make them one"));
        }
        let is_known = self.known.names.iter().any(|(known, _)| known == id);
        let same_name =
            self.known.names.iter().find(|(_, name)| !is_known && name.eq_ignore_ascii_case(&cluster.cluster_name));
        faults.extend(same_name.map(|(known, name)| format!("{name:?} is a known cluster; use its id, {known}")));
        for (field, prose) in [
            ("cluster_name", &cluster.cluster_name),
            ("description", &cluster.description),
            ("severity_justification", &cluster.severity_justification),
        ] {
            faults.extend(grounds.faults(&format!("The {field} of {id}"), prose));
        }
        faults
    }

    /// Each session must be in one cluster, and like ones in the same.
    fn misplaced(&self, clusters: &[Cluster], sessions: &[&Flagged]) -> Faults {
        let (mut cluster_by_signature, mut faults) = (BTreeMap::new(), Vec::new());
        for Flagged { trace_id, signature, .. } in sessions {
            let listings = clusters.iter().flat_map(|cluster| {
                cluster.related_trace_ids.iter().filter(|id| *id == trace_id).map(|_| &cluster.pattern_cluster_id)
            });
            match Vec::from_iter(listings)[..] {
                [id] => {
                    let expected = *cluster_by_signature
                        .entry(signature)
                        .or_insert(self.known.id_by_signature.get(signature).unwrap_or(id));
                    faults.extend(
                        (expected != id)
                            .then(|| format!("{trace_id} belongs in {expected}, with the others of its signature")),
                    );
                }
                ref listings => faults.push(format!("{trace_id} must be listed once, not {} times", listings.len())),
            }
        }
        faults
    }
}
