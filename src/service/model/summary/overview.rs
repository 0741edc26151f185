//! The checks on a model's overview of its clusters.

use std::sync::LazyLock;

use regex::Regex;

use crate::analysis::anomaly::{Cluster, Grade, Overview};
use crate::analysis::trace::text::one_line;
use crate::service::model::grounding::{KnownFacts, pattern};
use crate::service::model::schema::Faults;

/// A claim that all is well, or its denial.
static REASSURANCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(?<denial>(?:\bnot|n't|\bfar from|\bno longer) (?:\w+ )?)?\b(?:healthy|nominal|all is well|all good",
        r"|nothing to worry about|(?:no (?:action|review)|nothing) (?:is )?(?:needed|required|needs attention))\b",
    ))
});

pub(super) fn faults(overview: &Overview, clusters: &[Cluster], grounds: &KnownFacts) -> Faults {
    let worst = clusters.iter().map(|cluster| cluster.severity).max().unwrap_or(Grade::Low);
    let mut faults = Faults::new();
    for (field, prose) in
        [("executive_summary", &overview.executive_summary), ("overall_assessment", &overview.overall_assessment)]
    {
        faults.extend(grounds.faults(field, prose));
        let reassurance = REASSURANCE.captures_iter(prose).find(|found| found.name("denial").is_none());
        if let Some(found) = reassurance.filter(|_| worst > Grade::Low) {
            faults.push(format!("{field} may not say {:?} while a cluster is {worst}", &found[0]));
        }
    }
    faults
}

/// On one line, a sentence cannot pass for another part of a message.
pub(super) fn tidy(overview: Overview) -> Overview {
    let [executive_summary, overall_assessment] =
        [overview.executive_summary, overview.overall_assessment].map(|prose| one_line(&prose, usize::MAX));
    Overview { executive_summary, overall_assessment, ..overview }
}
