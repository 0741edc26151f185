//! The steps of an analysis.

use super::redaction::HistoryMask;
use super::{Options, Report, build, coverage, select};
use crate::detect::{self, Context};
use crate::manifest::Manifest;
use crate::trace::History;

/// Finds the races in a history. The same input always gives the same report.
pub fn analyze(history: &History, manifest: &Manifest, options: &Options) -> Report {
    // What did each call do, and to which resource?
    let meaning = manifest.interpret(history);

    // What happened to each resource, and what could not be checked?
    let context = Context { history, manifest, is_whole: &|session| options.scope.is_whole(session) };
    let (timelines, coverage) =
        rayon::join(|| detect::timelines(&meaning.accesses, context), || coverage::of(history, &meaning, options));

    // Where does a rule hold, and which of those hits have one cause?
    let hits = detect::run_rules(&timelines);
    let detections = detect::group(&hits, history.calls.len());

    // The rules saw every value. Words, and with them redaction, come only now.
    let mask = options.redactor.as_ref().map(|redactor| HistoryMask::new(redactor, &history.calls));
    let reported = select::select(detections, context, mask.as_ref(), options);
    let report = build::build(history, reported, coverage, mask.as_ref(), options);

    let writes = if options.tally { detect::count_writes(&timelines, &hits, context) } else { Vec::new() };
    Report { writes, ..report }
}
