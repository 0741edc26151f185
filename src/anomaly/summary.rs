//! The summary itself. It is stored as JSON, so a new field needs a default.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::cluster::Point;
use super::{Cluster, Flag, Grade};
use crate::detect::count;
use crate::report::{Detail, Note, Report};
use crate::trace::text::one_line;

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
    /// `detector`, or a model's name.
    pub(crate) written_by: String,
    /// The gravest first.
    pub(crate) anomaly_clusters: Vec<Cluster>,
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

/// The flagged sessions in clusters, by the detector or by a model.
#[derive(Default)]
pub(crate) struct Account {
    pub(crate) clusters: Vec<Cluster>,
    /// A model's name and words. Without them, the detector words the overview.
    pub(crate) overview: Option<(String, Overview)>,
    /// Why a model's part is missing.
    pub(crate) shortfall: Option<String>,
}

impl Summary {
    /// `earlier` are the service's last summaries, oldest first.
    pub(crate) fn new(report: &Report, flagged: usize, account: Account, unmatched: &[Flag], earlier: &[Self]) -> Self {
        let Account { mut clusters, overview, shortfall } = account;
        let (coverage, now) = (&report.coverage, report.analysis_timestamp);
        clusters.sort_by(|a, b| b.severity_score.total_cmp(&a.severity_score).then(b.frequency.cmp(&a.frequency)));
        for cluster in &mut clusters {
            cluster.trend = earlier.iter().map(|summary| summary.point(&cluster.pattern_cluster_id)).collect();
            cluster.is_new = cluster.trend.iter().all(|point| point.frequency == 0);
            cluster.trend.push(Point { time: coverage.to.unwrap_or(now), frequency: cluster.frequency });
        }
        let blind_spots =
            coverage.gaps.iter().filter(|gap| gap.inconclusive).map(|gap| format!("{} {}", gap.cause, gap.cure));
        let unmatched =
            unmatched.iter().map(|flag| format!("No tool call was found of the flagged {}.", one_line(&flag.id, 100)));
        let gaps: Vec<_> = blind_spots.chain(unmatched).collect();

        let (written_by, mut overview) = overview.unwrap_or_else(|| {
            ("detector".into(), Overview::of(&clusters, flagged, coverage.sessions, gaps.is_empty()))
        });
        overview.confidence = overview.confidence.min(if gaps.is_empty() { 1.0 } else { PARTIAL_CONFIDENCE });
        let review_reasons =
            Vec::from_iter(shortfall.into_iter().chain(review_reasons(&clusters, overview.confidence)));
        Self {
            schema_version: "1".into(),
            service: None,
            from: coverage.from,
            to: coverage.to,
            generated_at: now,
            sessions_reviewed: coverage.sessions,
            sessions_flagged: flagged,
            overview,
            written_by,
            anomaly_clusters: clusters,
            review_required: !review_reasons.is_empty(),
            review_reasons,
            gaps,
        }
    }

    fn point(&self, cluster_id: &str) -> Point {
        let cluster = self.anomaly_clusters.iter().find(|cluster| cluster.pattern_cluster_id == cluster_id);
        Point { time: self.to.unwrap_or(self.generated_at), frequency: cluster.map_or(0, |cluster| cluster.frequency) }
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
            "{} of {} flagged{}",
            self.sessions_flagged,
            count(self.sessions_reviewed, "session"),
            worst.unwrap_or_default()
        )
    }

    /// For a chat. A model's words may quote values, so at `metadata` there are only counts.
    pub(crate) fn note(&self, link: Option<&str>, detail: Detail) -> Note {
        let is_safe = detail == Detail::Full
            || self.written_by == "detector" && self.anomaly_clusters.iter().all(|it| it.signatures.is_empty());
        let clusters = self.anomaly_clusters.iter().take(if is_safe { MAX_CLUSTERS_IN_MESSAGE } else { 0 });
        let Overview { executive_summary, overall_assessment, .. } = &self.overview;
        Note {
            headline: self.title(),
            lead: Some(if is_safe { executive_summary.clone() } else { self.headline() }),
            explanation: is_safe.then(|| overall_assessment.clone()),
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
        if self.written_by == "detector" {
            "rules, with no model".into()
        } else {
            format!("the model {}", self.written_by)
        }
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
                    Grade::Medium => {
                        "No damage is proven, but some tasks may have failed. Start with the commonest cause."
                    }
                    Grade::Low => "Broadly healthy. What went wrong cost time, and is unlikely to have done harm.",
                };
                (summary, assessment)
            }
        };
        Self { executive_summary, overall_assessment: assessment.into(), confidence: 1.0 }
    }
}

fn review_reasons(clusters: &[Cluster], confidence: f64) -> impl Iterator<Item = String> {
    let grave = clusters.iter().filter(|cluster| cluster.severity_score > SCORE_THAT_NEEDS_REVIEW).count();
    let new = clusters.iter().filter(|cluster| cluster.is_new).count();
    let reasons = [
        (grave > 0, format!("It has {} with a score above {SCORE_THAT_NEEDS_REVIEW}.", count(grave, "pattern"))),
        (new > 0, format!("It has {} that no earlier summary had.", count(new, "pattern"))),
        (confidence < LOW_CONFIDENCE, format!("Confidence is low, at {confidence}.")),
    ];
    reasons.into_iter().filter(|(holds, _)| *holds).map(|(_, reason)| reason)
}
