//! Which detections are reported, and in which order.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::build::{Reported, sort};
use super::named::Named;
use super::{Evidence, Finding, Options, Relevance, RiskLevel, Severity};
use crate::analysis::detect::{self, Context, Detection};
use crate::analysis::redact::{HistoryMask, Mask, Unmasked};
use crate::analysis::trace::History;
use crate::analysis::trace::text::one_line;

const MIN_BATCH: usize = 32;
const MAX_HELD_BACK_EXAMPLES: usize = 10;
const MAX_NAME_CHARS: usize = 120;

/// Only those that the risk level lets through are put into words.
pub(crate) fn select(
    mut detections: Vec<Detection>,
    context: Context,
    mask: Option<&HistoryMask>,
    options: &Options,
) -> Reported {
    detections.retain(|detection| !comes_from_exporting(detection, context.history));
    let (detections, held_back): (Vec<_>, Vec<_>) = detections.into_iter().partition(|it| match options.risk_level {
        RiskLevel::Low => true,
        RiskLevel::Medium => it.severity() >= Severity::Medium,
        RiskLevel::High => it.evidence() == Evidence::Proven,
    });

    let named = Named::new(options);
    let describe = |detection: &Detection| {
        let is_linked = detection.accesses().any(|access| named.links(access));
        let relevance = if is_linked { Relevance::Linked } else { Relevance::Background };
        let mask: Box<dyn Mask> = match mask {
            Some(mask) => Box::new(mask.around(&detection.calls_shown())),
            None => Box::new(Unmasked),
        };
        let finding = detect::describe(detection, relevance, mask);
        Finding { suppressed: finding.suppression(context.manifest, options.now.date_naive()), ..finding }
    };
    let mut findings: Vec<Finding> = detections.par_iter().with_min_len(MIN_BATCH).map(describe).collect();
    sort(&mut findings);
    let records_of = |detection: &Detection| {
        BTreeSet::from_iter(detection.accesses().flat_map(|access| named.names_of(&access.resource)).cloned())
    };
    let example = |detection: &Detection| {
        let (resource, mask) = (detection.resource(), mask.map(|mask| mask.around(&detection.witness())));
        let resource = one_line(&mask.map_or(resource.into(), |mask| mask.text(resource)), MAX_NAME_CHARS);
        format!("{}: {} on {resource} ({})", detection.severity(), detection.kind().label(), detection.evidence())
    };
    let held_back_examples = held_back.iter().take(MAX_HELD_BACK_EXAMPLES).map(example).collect();
    Reported {
        findings,
        held_back: held_back.len(),
        held_back_examples,
        held_back_on: held_back.iter().flat_map(records_of).collect(),
    }
}

/// An export leaves out most of a history. What shows only without the rest, such as a write with no read, never was.
fn comes_from_exporting(detection: &Detection, history: &History) -> bool {
    let exported_for: Vec<_> =
        detection.witness().iter().map(|call| history.exported_for(&call.trace_id, &call.id)).collect();
    if exported_for.is_empty() || exported_for.iter().any(|findings| findings.is_empty()) {
        return false;
    }
    let mut originals = exported_for[0].iter().filter(|original| original.kind == detection.kind().name());
    !originals.any(|original| exported_for.iter().all(|findings| findings.contains(original)))
}
