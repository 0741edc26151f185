//! The summary itself. It is stored as JSON, so a new field needs a default.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::cluster::Point;
use super::{Cluster, Flag, Grade, ModelSummary};
use crate::analysis::detect::count;
use crate::analysis::report::{Detail, Finding, GapKind, Note, Report};
use crate::analysis::trace::text::one_line;

pub(crate) const LOW_CONFIDENCE: f64 = 0.6;
const SCORE_THAT_NEEDS_REVIEW: f64 = 0.8;
/// The detector's, when there was something that it could not see.
const PARTIAL_CONFIDENCE: f64 = 0.5;
const MAX_CLUSTERS_IN_MESSAGE: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    schema_version: String,
    pub(crate) service: Option<String>,
    pub(crate) from: Option<DateTime<Utc>>,
    pub(crate) to: Option<DateTime<Utc>>,
    generated_at: DateTime<Utc>,
    pub(crate) sessions_reviewed: usize,
    pub(crate) sessions_flagged: usize,
    #[serde(flatten)]
    pub(crate) overview: Overview,
    /// Who wrote the overview: `detector`, or in a summary of release 0.1.0 perhaps a model.
    pub(crate) written_by: String,
    /// The gravest first.
    pub(crate) anomaly_clusters: Vec<Cluster>,
    /// What a model adds. It changes nothing above, and can only add to the reasons for review.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) model_summary: Option<ModelSummary>,
    pub(crate) review_required: bool,
    pub(crate) review_reasons: Vec<String>,
    /// What could not be seen.
    pub(crate) gaps: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Overview {
    pub(crate) executive_summary: String,
    pub(crate) overall_assessment: String,
    /// From 0 to 1.
    pub(crate) confidence: f64,
}

/// The flagged sessions in clusters.
#[derive(Default)]
pub(crate) struct Account {
    /// The rules'.
    pub(crate) clusters: Vec<Cluster>,
    pub(crate) model_summary: Option<ModelSummary>,
    /// Why a model's part is missing.
    pub(crate) shortfall: Option<String>,
}

impl Summary {
    /// `earlier` are the service's last summaries, oldest first.
    pub(crate) fn new(report: &Report, flagged: usize, account: Account, unmatched: &[Flag], earlier: &[Self]) -> Self {
        let Account { mut clusters, mut model_summary, shortfall } = account;
        let (coverage, now) = (&report.coverage, report.analysis_timestamp);
        let blind_spots = coverage.gaps.iter().filter(|gap| gap.inconclusive || gap.kind == GapKind::Sampled);
        let blind_spots = blind_spots.map(|gap| format!("{} {}", gap.cause, gap.cure));
        let unmatched =
            unmatched.iter().map(|flag| format!("No tool call was found of the flagged {}.", one_line(&flag.id, 100)));
        let gaps: Vec<_> = blind_spots.chain(unmatched).collect();

        let end = coverage.to.unwrap_or(now);
        rank_and_follow(&mut clusters, end, earlier, Self::rule_clusters);
        let overview = Overview::of(&clusters, flagged, coverage.sessions, gaps.is_empty());
        let mut reasons = Vec::from_iter(shortfall);
        reasons.extend(review_reasons("The summary", &clusters, Some(&overview)));
        if let Some(ModelSummary { overview, anomaly_clusters, .. }) = &mut model_summary {
            rank_and_follow(anomaly_clusters, end, earlier, Self::model_clusters);
            reasons.extend(review_reasons("The model's part", anomaly_clusters, overview.as_ref()));
            if !gaps.is_empty() {
                // The model took what it was shown for the whole period, and no check on its words could be sure.
                *overview = None;
            }
        }
        Self {
            schema_version: "1".into(),
            service: None,
            from: coverage.from,
            to: coverage.to,
            generated_at: now,
            sessions_reviewed: coverage.sessions,
            sessions_flagged: flagged,
            overview,
            written_by: Finding::DETECTOR.into(),
            anomaly_clusters: clusters,
            model_summary,
            review_required: !reasons.is_empty(),
            review_reasons: reasons,
            gaps,
        }
    }

    /// Release 0.1.0 stored a model's clusters in place of the rules'. Only a model's have signatures.
    fn has_overwritten_clusters(&self) -> bool {
        self.anomaly_clusters.iter().any(|cluster| !cluster.signatures.is_empty())
    }

    fn rule_clusters(&self) -> Option<&[Cluster]> {
        (!self.has_overwritten_clusters()).then_some(&self.anomaly_clusters)
    }

    /// `None` if there were sessions to cluster, and no model did.
    pub(crate) fn model_clusters(&self) -> Option<&[Cluster]> {
        match &self.model_summary {
            Some(model) => Some(&model.anomaly_clusters),
            None if self.has_overwritten_clusters() || self.anomaly_clusters.is_empty() => Some(&self.anomaly_clusters),
            None => None,
        }
    }

    /// Such as `Agent behaviour of inventory-agent, 2026-03-02 to 2026-03-09`.
    pub(crate) fn title(&self) -> String {
        let service = self.service.as_deref().map(|service| format!(" of {}", one_line(service, 100)));
        let period = self.from.zip(self.to).map(|(from, to)| match [from, to].map(|time| time.date_naive()) {
            [from, to] if from == to => format!(", {from}"),
            [from, to] => format!(", {from} to {to}"),
        });
        format!("Agent behaviour{}{}", service.unwrap_or_default(), period.unwrap_or_default())
    }

    pub(crate) fn headline(&self) -> String {
        let worst = self.anomaly_clusters.first().map(|it| format!("; the gravest pattern is {}", it.severity));
        format!(
            "{} of {} flagged{}{}",
            self.sessions_flagged,
            count(self.sessions_reviewed, "session"),
            worst.unwrap_or_default(),
            if self.gaps.is_empty() { "" } else { "; not everything could be seen" },
        )
    }

    /// For a chat. A model's words may quote values, so at `metadata` there are none.
    pub(crate) fn note(&self, link: Option<&str>, detail: Detail) -> Note {
        let clusters = self.anomaly_clusters.iter().take(MAX_CLUSTERS_IN_MESSAGE);
        let model = self.model_summary.as_ref().filter(|_| detail == Detail::Full);
        Note {
            headline: self.title(),
            lead: Some(self.overview.executive_summary.clone()),
            fix: Some(self.overview.overall_assessment.clone()),
            explanation: model.and_then(|model| {
                let Overview { executive_summary, overall_assessment, .. } = model.overview.as_ref()?;
                Some(format!("{}: {executive_summary} {overall_assessment}", model.label()))
            }),
            other_findings: clusters
                .map(|it| format!("- {}: {} ({})", it.severity, it.cluster_name, it.course()))
                .collect(),
            coverage: format!(
                "Written by {}.{}",
                self.author(),
                if self.review_required { " It awaits review." } else { "" }
            ),
            link: link.map(str::to_owned),
            ..Note::default()
        }
    }

    pub(crate) fn author(&self) -> String {
        if self.written_by != Finding::DETECTOR {
            format!("the model {}", self.written_by)
        } else if self.has_overwritten_clusters() {
            "rules, with some of the clusters by a model".into()
        } else if self.model_summary.is_some() {
            "rules, except where a model is named".into()
        } else {
            "rules, with no model".into()
        }
    }
}

/// Puts the gravest first, and gives each its trend over the `earlier` summaries that have clusters of the same sort.
fn rank_and_follow(
    clusters: &mut [Cluster],
    end: DateTime<Utc>,
    earlier: &[Summary],
    clusters_of: fn(&Summary) -> Option<&[Cluster]>,
) {
    clusters.sort_by(|a, b| b.severity_score.total_cmp(&a.severity_score).then(b.frequency.cmp(&a.frequency)));
    for cluster in clusters {
        let point = |summary: &Summary| {
            let same = clusters_of(summary)?.iter().find(|it| it.pattern_cluster_id == cluster.pattern_cluster_id);
            Some(Point {
                time: summary.to.unwrap_or(summary.generated_at),
                frequency: same.map_or(0, |it| it.frequency),
            })
        };
        cluster.trend = earlier.iter().filter_map(point).collect();
        cluster.is_new = cluster.trend.iter().all(|point| point.frequency == 0);
        cluster.trend.push(Point { time: end, frequency: cluster.frequency });
    }
}

impl Cluster {
    /// Such as `12 sessions, up from 3`.
    pub(crate) fn course(&self) -> String {
        let change = match self.trend[..] {
            [.., before, now] if !self.is_new && before.frequency < now.frequency => {
                format!(", up from {}", before.frequency)
            }
            [.., before, now] if before.frequency > now.frequency => format!(", down from {}", before.frequency),
            [_, _, ..] => (if self.is_new { ", new" } else { ", as last time" }).into(),
            _ => String::new(),
        };
        count(self.frequency, "session") + &change
    }
}

impl Overview {
    fn of(clusters: &[Cluster], flagged: usize, reviewed: usize, saw_everything: bool) -> Self {
        let sessions = count(reviewed, "session");
        let (executive_summary, assessment) = match clusters.first() {
            None if saw_everything => {
                (format!("Behaviour was nominal: none of {sessions} was flagged."), "Nominal. Nothing needs attention.")
            }
            None => (
                format!("None of {sessions} was flagged, but not everything could be seen."),
                "Inconclusive. Mend what could not be seen, and ask again.",
            ),
            Some(worst) => {
                let cause = worst
                    .causes
                    .first()
                    .map(|it| format!(", most often in {} ({})", it.tool, count(it.sessions, "session")));
                let summary = format!(
                    "{flagged} of {sessions} ({:.0}%) went wrong in some way. The gravest pattern is \"{}\", in {}{}. {}",
                    100.0 * flagged as f64 / reviewed.max(1) as f64,
                    worst.cluster_name,
                    count(worst.frequency, "session"),
                    cause.unwrap_or_default(),
                    worst.severity_justification,
                );
                let assessment = match worst.severity {
                    Grade::Critical => "Agents are damaging data, and more than once. This needs an owner now.",
                    Grade::High => {
                        "Agents have probably damaged data. Have the affected records checked, and the tool fixed."
                    }
                    Grade::Medium | Grade::Low if !saw_everything => {
                        "Inconclusive. What was seen proves no damage, but not everything could be seen. Mend that, and \
                         ask again."
                    }
                    Grade::Medium => {
                        "No damage is proven, but some tasks may have failed. Start with the commonest cause."
                    }
                    Grade::Low => "Broadly healthy. What went wrong cost time, and is unlikely to have done harm.",
                };
                (summary, assessment)
            }
        };
        let confidence = if saw_everything { 1.0 } else { PARTIAL_CONFIDENCE };
        Self { executive_summary, overall_assessment: assessment.into(), confidence }
    }
}

fn review_reasons(subject: &str, clusters: &[Cluster], overview: Option<&Overview>) -> Vec<String> {
    let confidence = overview.map_or(1.0, |overview| overview.confidence);
    let grave = clusters.iter().filter(|cluster| cluster.severity_score > SCORE_THAT_NEEDS_REVIEW).count();
    let new = clusters.iter().filter(|cluster| cluster.is_new).count();
    let reasons = [
        (grave > 0, format!("{subject} has {} with a score above {SCORE_THAT_NEEDS_REVIEW}.", count(grave, "pattern"))),
        (new > 0, format!("{subject} has {} that no earlier summary had.", count(new, "pattern"))),
        (confidence < LOW_CONFIDENCE, format!("{subject} has low confidence, at {confidence}.")),
    ];
    reasons.into_iter().filter(|(holds, _)| *holds).map(|(_, reason)| reason).collect()
}
