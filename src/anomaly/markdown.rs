//! A summary as Markdown, with trace text kept as text.

use super::{Cluster, Summary};
use crate::report::markup::{defuse, escape_markdown};
use crate::trace::text::one_line;

const MAX_TRACES: usize = 5;

impl Summary {
    pub(crate) fn markdown(&self) -> String {
        let overview = &self.overview;
        let mut parts = vec![
            format!("# {}", text(&self.title())),
            text(&overview.executive_summary),
            format!("**Assessment:** {}", text(&overview.overall_assessment)),
        ];
        if !self.anomaly_clusters.is_empty() {
            let row = |it: &Cluster| {
                format!(
                    "\n| {} | {} ({:.2}) | {} |",
                    text(&it.cluster_name),
                    it.severity,
                    it.severity_score,
                    it.course()
                )
            };
            let rows: String = self.anomaly_clusters.iter().map(row).collect();
            parts.push(format!("| Pattern | Severity | Seen in |\n|---|---|---|{rows}"));
            if self.anomaly_clusters.iter().map(|cluster| cluster.frequency).sum::<usize>() > self.sessions_flagged {
                parts.push("A session can show more than one pattern.".into());
            }
        }
        parts.extend(self.anomaly_clusters.iter().flat_map(section));
        for (heading, items) in [("What could not be seen", &self.gaps), ("Why it needs review", &self.review_reasons)]
        {
            if !items.is_empty() {
                parts.push(format!(
                    "## {heading}\n{}",
                    items.iter().map(|item| format!("\n- {}", text(item))).collect::<String>()
                ));
            }
        }
        parts.push(format!("Written by {}. Confidence: {:.2}.", text(&self.author()), overview.confidence));
        parts.join("\n\n") + "\n"
    }
}

fn section(cluster: &Cluster) -> [String; 4] {
    let causes = cluster.causes.iter().map(|it| {
        format!("\n| {} | {} | {} | {} |", it.sessions, text(&it.tool), text(&it.example), text(&it.trace_id))
    });
    let traces: Vec<_> = cluster.related_trace_ids.iter().take(MAX_TRACES).map(|id| text(id)).collect();
    let more = cluster.related_trace_ids.len() - traces.len();
    [
        format!("## {}", text(&cluster.cluster_name)),
        format!("{} {}", text(&cluster.description), text(&cluster.severity_justification)),
        format!("| Sessions | Tool | For example | In trace |\n|---:|---|---|---|{}", causes.collect::<String>()),
        format!(
            "Traces: {}{}.",
            traces.join(", "),
            if more > 0 { format!(", and {more} more") } else { String::new() }
        ),
    ]
}

fn text(text: &str) -> String {
    escape_markdown(&defuse(&one_line(text, usize::MAX)))
}
