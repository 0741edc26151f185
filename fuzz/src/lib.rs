//! What the fuzz targets share. They reach each parser through the public API, as a user's input does.

use chrono::DateTime;
use racemark::report::RiskLevel;
use racemark::{History, Manifest, Options, ReadError, Recording, Report};
use serde_json::Value;

/// The history of some calls in the plain format.
pub fn history(calls: &Value) -> Result<History, ReadError> {
    Recording::read(calls.to_string().as_bytes()).map(Recording::into_history)
}

/// The report with every finding worded.
pub fn report(history: &History, manifest: &Manifest) -> Report {
    racemark::analyze(history, manifest, &Options::new(DateTime::UNIX_EPOCH).risk_level(RiskLevel::Low))
}

/// Analyses calls that are well formed whatever text they hold, so none may be lost.
pub fn check_all_are_reviewed(calls: &[Value]) {
    let history = history(&calls.into()).expect("the calls are well formed");
    assert_eq!(report(&history, &Manifest::default()).summary.total_tool_calls_reviewed, calls.len());
}
