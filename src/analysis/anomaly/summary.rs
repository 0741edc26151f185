//! The summary itself. It is stored as JSON, so a new field needs a default.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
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
    /// A sentence for each cluster that the last like period had, and this one has not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) gone: Vec<String>,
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

        let (end, is_partial) = (coverage.to.unwrap_or(now), !gaps.is_empty());
        let past = Past { all: earlier, alike: like_periods(earlier, coverage.from.zip(coverage.to)), end, is_partial };
        past.rank_and_follow(&mut clusters, Self::rule_clusters);
        let overview = Overview::of(&clusters, flagged, coverage.sessions, gaps.is_empty());
        let mut reasons = Vec::from_iter(shortfall);
        reasons.extend(review_reasons("The summary", &clusters, Some(&overview)));
        if let Some(ModelSummary { overview, anomaly_clusters, .. }) = &mut model_summary {
            past.rank_and_follow(anomaly_clusters, Self::model_clusters);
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
            gone: past.gone(&clusters),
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
            [first, last] if first == last => {
                format!(", {first}, {} to {} UTC", from.format("%H:%M"), to.format("%H:%M"))
            }
            _ if to - from < TimeDelta::days(2) => {
                format!(", {} to {} UTC", from.format("%F %H:%M"), to.format("%F %H:%M"))
            }
            [first, last] => format!(", {first} to {last}"),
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
        let more = self.anomaly_clusters.len().saturating_sub(MAX_CLUSTERS_IN_MESSAGE);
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
                .chain((more > 0).then(|| format!("- and {more} more")))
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

/// The summaries that a new one is compared with.
struct Past<'a> {
    all: &'a [Summary],
    /// Those of like periods, in order of time.
    alike: Vec<&'a Summary>,
    /// Those of the new one.
    end: DateTime<Utc>,
    is_partial: bool,
}

/// Of a service's summaries, the last of each earlier period of about the same length. Files count as they are given.
fn like_periods(earlier: &[Summary], period: Option<(DateTime<Utc>, DateTime<Utc>)>) -> Vec<&Summary> {
    let Some((from, to)) = period.filter(|_| earlier.iter().all(|summary| summary.service.is_some())) else {
        return earlier.iter().collect();
    };
    // A month may have 28 days or 31.
    let is_alike = |length: TimeDelta| (length - (to - from)).abs() <= (to - from) / 8;
    let alike = earlier.iter().filter_map(|summary| {
        let (own_from, own_to) = summary.from.zip(summary.to)?;
        (own_to < to && is_alike(own_to - own_from)).then_some((own_to, summary))
    });
    // The later of two replaces the earlier.
    let mut by_end = BTreeMap::new();
    by_end.extend(alike);
    by_end.into_values().collect()
}

impl Past<'_> {
    /// Puts the gravest first, and gives each its trend over the summaries that have clusters of the same sort.
    fn rank_and_follow(&self, clusters: &mut [Cluster], clusters_of: fn(&Summary) -> Option<&[Cluster]>) {
        clusters.sort_by(|a, b| b.severity_score.total_cmp(&a.severity_score).then(b.frequency.cmp(&a.frequency)));
        for cluster in clusters {
            let point = |summary: &Summary| {
                let same = clusters_of(summary)?.iter().find(|it| it.pattern_cluster_id == cluster.pattern_cluster_id);
                Some(Point {
                    time: summary.to.unwrap_or(summary.generated_at),
                    frequency: same.map_or(0, |it| it.frequency),
                    is_partial: !summary.gaps.is_empty(),
                })
            };
            let now = Point { time: self.end, frequency: cluster.frequency, is_partial: self.is_partial };
            let is_new = self.all.iter().filter_map(point).all(|point| point.frequency == 0);
            let trend = self.alike.iter().copied().filter_map(point).chain([now]).collect();
            (cluster.is_new, cluster.trend) = (is_new, trend);
        }
    }

    /// What was not seen is not known to be gone.
    fn gone(&self, clusters: &[Cluster]) -> Vec<String> {
        let Some(last) = self.alike.last().filter(|_| !self.is_partial) else { return Vec::new() };
        let since = last.to.unwrap_or(last.generated_at).format("%F %H:%M");
        let is_gone = |old: &&Cluster| clusters.iter().all(|new| new.pattern_cluster_id != old.pattern_cluster_id);
        let gone = last.rule_clusters().unwrap_or_default().iter().filter(is_gone);
        gone.map(|old| {
            format!("Gone since {since} UTC: {}, then in {}.", old.cluster_name, count(old.frequency, "session"))
        })
        .collect()
    }
}

impl Cluster {
    /// Such as `12 sessions, up from 3`. Only periods that were read whole are compared.
    pub(crate) fn course(&self) -> String {
        let whole = Vec::from_iter(self.trend.iter().filter(|point| !point.is_partial));
        let change = match whole[..] {
            _ if self.trend.last().is_some_and(|now| now.is_partial) => " or more".into(),
            // Retention may have erased older summaries that had it.
            [first, _, ..] if self.is_new => format!(", new since {}", first.time.date_naive()),
            [.., before, now] if before.frequency < now.frequency => format!(", up from {}", before.frequency),
            [.., before, now] if before.frequency > now.frequency => format!(", down from {}", before.frequency),
            [_, _, ..] => ", as last time".into(),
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
