//! From a history of tool calls to its report. Nothing in here does I/O, reads the clock or knows a vendor's API.

pub(crate) mod anomaly;
pub(crate) mod crossing;
pub(crate) mod detect;
pub(crate) mod meaning;
pub(crate) mod redact;
pub mod report;
pub(crate) mod trace;

use self::detect::Context;
use self::meaning::Manifest;
use self::redact::{HistoryMask, Mask, Unmasked};
use self::report::{CrossingContext, Options, Report};
use self::trace::History;

/// Finds the races in a history. The same input always gives the same report.
pub fn analyze(history: &History, manifest: &Manifest, options: &Options) -> Report {
    // What did each call do, and to which resource?
    let meaning = manifest.interpret(history);

    // What happened to each resource? Which calls could have raced, whatever they do? What could not be checked?
    let context = Context {
        history,
        manifest,
        accesses: &meaning.accesses,
        is_whole: &|session| options.scope.is_whole(session),
    };
    let roles: Vec<_> = meaning.call_meanings.iter().map(|meaning| meaning.role).collect();
    let (crossings, coverage) = rayon::join(
        || crossing::find(history, &roles, manifest.duplicate_window),
        || report::coverage(history, &meaning, options),
    );
    let timelines = detect::timelines(context);

    // Where does a rule hold, and which of those hits have one cause?
    let hits = detect::run_rules(&timelines);
    let detections = detect::group(&hits, history.calls.len());

    // The rules saw every value. Words, and with them redaction, come only now.
    let mask = options.redactor.as_ref().map(|redactor| HistoryMask::new(redactor, &history.calls));
    let crossing_context = CrossingContext { history, meanings: &meaning.call_meanings, mask: mask.as_ref(), options };
    let crossings = crossing_context.of(&crossings, &detections);
    let reported = report::select(detections, context, mask.as_ref(), options);
    let report = report::build(history, reported, coverage, crossings, mask.as_ref(), options);

    let mask = mask.as_ref().map_or(&Unmasked as &dyn Mask, |mask| mask);
    let report = report.with_prevented(detect::prevented(&timelines, mask));

    if !options.tally {
        return report;
    }
    let writes = detect::count_writes(&timelines, &hits, context);
    let tools = meaning.tools_by_service(history, manifest, mask);
    Report { writes, tools, ..report }
}
