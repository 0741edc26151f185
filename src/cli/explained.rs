//! `racemark analyze --config`: the report as the service would make it, redacted and explained.

use tokio::runtime::Runtime;

use super::stored;
use crate::analysis::analyze;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Options, Report};
use crate::analysis::trace::History;
use crate::analysis::trace::text::one_line;
use crate::service::config::Config;
use crate::service::model::{Explainer, Outcome};
use crate::telemetry::clock::Clock;
use crate::vendors::http::Client;

/// The report, and the redacted calls around its findings if redaction is on. A model that fails costs only a warning.
pub(super) fn report(
    config: &Config,
    history: &History,
    manifest: &Manifest,
    options: Options,
) -> anyhow::Result<(Report, Option<History>)> {
    let runtime = Runtime::new()?;
    let redactor = runtime.block_on(stored::redactor(config))?;
    let mut report = analyze(history, manifest, &options.redactor(redactor.clone()));
    let excerpt = redactor.as_ref().map(|redactor| redactor.excerpt(history, report.cited_calls()));
    let Some(model) = config.model() else { return Ok((report, excerpt)) };

    let mut explainer = Explainer::new(model, &config.folder, &Client::with_settings(Clock::system(), &config.http)?)?;
    redactor.iter().for_each(|redactor| explainer.redact_with(redactor));
    // The day's count is the service's alone.
    let explanation =
        runtime.block_on(explainer.explain(&mut report, excerpt.as_ref().unwrap_or(history), manifest, 0));

    if explanation.outcome == Outcome::OverBudget {
        anstream::eprintln!("warning: The model was not asked: see `max_input_tokens` and `max_daily_tokens`.");
    }
    if let Some(concern) = explanation.review() {
        anstream::eprintln!("warning: {}", one_line(&concern, 1000));
        for error in explanation.attempts.last().into_iter().flat_map(|attempt| &attempt.errors) {
            anstream::eprintln!("  {}", one_line(error, 300));
        }
    }
    Ok((report, excerpt))
}
