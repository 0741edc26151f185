//! From a history of tool calls to its report. Nothing in here does I/O, reads the clock or knows a vendor's API.

pub(crate) mod anomaly;
pub(crate) mod detect;
pub(crate) mod meaning;
pub(crate) mod redact;
pub mod report;
pub(crate) mod trace;

use self::detect::Context;
use self::meaning::Manifest;
use self::redact::HistoryMask;
use self::report::{Options, Report};
use self::trace::History;

/// Finds the races in a history. The same input always gives the same report.
pub fn analyze(history: &History, manifest: &Manifest, options: &Options) -> Report {
    // What did each call do, and to which resource?
    let meaning = manifest.interpret(history);

    // What happened to each resource, and what could not be checked?
    let context = Context { history, manifest, is_whole: &|session| options.scope.is_whole(session) };
    let (timelines, coverage) =
        rayon::join(|| detect::timelines(&meaning.accesses, context), || report::coverage(history, &meaning, options));

    // Where does a rule hold, and which of those hits have one cause?
    let hits = detect::run_rules(&timelines);
    let detections = detect::group(&hits, history.calls.len());

    // The rules saw every value. Words, and with them redaction, come only now.
    let mask = options.redactor.as_ref().map(|redactor| HistoryMask::new(redactor, &history.calls));
    let reported = report::select(detections, context, mask.as_ref(), options);
    let report = report::build(history, reported, coverage, mask.as_ref(), options);

    let writes = if options.tally { detect::count_writes(&timelines, &hits, context) } else { Vec::new() };
    Report { writes, ..report }
}
