//! A summary as Markdown, with trace text kept as text.

use super::{Cluster, ModelSummary, Summary};
use crate::analysis::report::markup::markdown_text as text;

const MAX_TRACES: usize = 5;

impl Summary {
    pub(crate) fn markdown(&self) -> String {
        let overview = &self.overview;
        let mut parts = vec![
            format!("# {}", text(&self.title())),
            text(&overview.executive_summary),
            format!("**Assessment:** {}", text(&overview.overall_assessment)),
        ];
        parts.extend(table(&self.anomaly_clusters));
        if self.anomaly_clusters.iter().map(|cluster| cluster.frequency).sum::<usize>() > self.sessions_flagged {
            parts.push("A session can show more than one pattern.".into());
        }
        parts.extend(self.gone.iter().map(|gone| text(gone)));
        parts.extend(self.anomaly_clusters.iter().flat_map(|cluster| section("##", cluster)));
        for (heading, items) in [("What could not be seen", &self.gaps), ("Why it needs review", &self.review_reasons)]
        {
            if !items.is_empty() {
                parts.push(format!(
                    "## {heading}\n{}",
                    items.iter().map(|item| format!("\n- {}", text(item))).collect::<String>()
                ));
            }
        }
        parts.extend(self.model_summary.iter().map(model_part));
        parts.push(format!("Written by {}. Confidence: {:.2}.", text(&self.author()), overview.confidence));
        parts.join("\n\n") + "\n"
    }
}

/// In a block quotation, which shows where the model's words end.
fn model_part(model: &ModelSummary) -> String {
    let mut parts = Vec::new();
    if let Some(overview) = &model.overview {
        parts.push(text(&overview.executive_summary));
        parts.push(format!("**Its assessment:** {}", text(&overview.overall_assessment)));
    }
    parts.extend(table(&model.anomaly_clusters));
    parts.extend(model.anomaly_clusters.iter().flat_map(|cluster| section("###", cluster)));
    format!("## {}\n\n> {}", text(&model.label()), parts.join("\n\n").replace('\n', "\n> "))
}

fn table(clusters: &[Cluster]) -> Option<String> {
    let row = |it: &Cluster| {
        format!("\n| {} | {} ({:.2}) | {} |", text(&it.cluster_name), it.severity, it.severity_score, it.course())
    };
    let rows: String = clusters.iter().map(row).collect();
    (!clusters.is_empty()).then(|| format!("| Pattern | Severity | Seen in |\n|---|---|---|{rows}"))
}

fn section(heading: &str, cluster: &Cluster) -> [String; 4] {
    let causes = cluster.causes.iter().map(|it| {
        format!("\n| {} | {} | {} | {} |", it.sessions, text(&it.tool), text(&it.example), text(&it.trace_id))
    });
    let more_causes =
        if cluster.more_causes > 0 { format!("\n\nAnd {} more.", cluster.more_causes) } else { String::new() };
    let traces: Vec<_> = cluster.related_trace_ids.iter().take(MAX_TRACES).map(|id| text(id)).collect();
    let more = cluster.related_trace_ids.len() - traces.len();
    [
        format!("{heading} {}", text(&cluster.cluster_name)),
        format!("{} {}", text(&cluster.description), text(&cluster.severity_justification)),
        format!(
            "| Sessions | Tool | For example | In trace |\n|---:|---|---|---|{}{more_causes}",
            causes.collect::<String>()
        ),
        format!(
            "Traces: {}{}.",
            traces.join(", "),
            if more > 0 { format!(", and {more} more") } else { String::new() }
        ),
    ]
}
