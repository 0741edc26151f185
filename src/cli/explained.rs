//! `racemark analyze --config`: the report as the service would make it, redacted, and read and explained by its model.

use tokio::runtime::Runtime;

use super::stored;
use crate::analysis::analyze;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{KeptCalls, Options, Report};
use crate::analysis::trace::History;
use crate::analysis::trace::text::one_line;
use crate::service::config::Config;
use crate::service::model::{Attempt, Explainer, Outcome};
use crate::telemetry::clock::Clock;
use crate::vendors::http::Client;

/// The report, and the calls behind its findings. A model that fails costs only a warning, and leaves its crossings open.
pub(super) fn report(
    config: &Config,
    history: &History,
    manifest: &Manifest,
    options: Options,
) -> anyhow::Result<(Report, KeptCalls)> {
    let runtime = Runtime::new()?;
    let redactor = runtime.block_on(stored::redactor(config))?;
    let question_limits = config.model().and_then(|model| model.question_limits());
    let mut report = analyze(history, manifest, &Options { question_limits, ..options.redactor(redactor.clone()) });
    let excerpt = redactor.as_ref().map(|redactor| redactor.excerpt(history, report.cited_calls()));
    let history = excerpt.as_ref().unwrap_or(history);
    let calls = KeptCalls::of(&report, history);
    let Some(model) = config.model() else { return Ok((report, calls)) };

    let mut explainer = Explainer::new(model, &config.folder, &Client::with_settings(Clock::system(), &config.http)?)?;
    redactor.iter().for_each(|redactor| explainer.redact_with(redactor));
    let (unsettled, risk_level) = (std::mem::take(&mut report.unsettled), report.coverage.risk_level);
    let known = (&explainer.background(&report, history, manifest), manifest);
    // The day's count is the service's alone.
    let (explanation, detection) = runtime.block_on(async {
        let detect = explainer.detect(&unsettled.questions, risk_level, known, 0);
        tokio::join!(explainer.explain_incident(&mut report, known, None, 0), detect)
    });

    if explanation.outcome == Outcome::OverBudget {
        anstream::eprintln!("warning: The model was not asked: see `max_input_tokens` and `max_daily_tokens`.");
    }
    explanation.review().iter().for_each(|concern| warn(concern, &explanation.attempts));
    if let Some(unread) = detection.unread.filter(|unread| unread.is_failure()) {
        warn(&unread.sentence(&model.name), &detection.attempts);
    }
    if unsettled.questions.is_empty() {
        return Ok((report, calls));
    }
    let cited = report.add_reading(unsettled, &detection.reading, manifest);
    Ok((report, calls.with(cited)))
}

fn warn(concern: &str, attempts: &[Attempt]) {
    anstream::eprintln!("warning: {}", one_line(concern, 1000));
    for error in attempts.iter().rfind(|attempt| !attempt.errors.is_empty()).iter().flat_map(|it| &it.errors) {
        anstream::eprintln!("  {}", one_line(error, 300));
    }
}
