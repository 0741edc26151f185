//! What `--config` adds to the commands that read files: the service's redaction, and its model.

use anyhow::Context;
use tokio::runtime::Runtime;

use super::stored;
use crate::analysis::analyze;
use crate::analysis::meaning::{Manifest, Replayed, replay};
use crate::analysis::redact::Redactor;
use crate::analysis::report::{Detail, KeptCalls, Options, Report};
use crate::analysis::trace::History;
use crate::analysis::trace::text::one_line;
use crate::service::config::Config;
use crate::service::model::{Attempt, ModelClient, Outcome, Settings};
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

    let model_client = connect(config, model, redactor.as_ref())?;
    let (pending, risk_level) = (std::mem::take(&mut report.pending), report.coverage.risk_level);
    let known = (&model_client.background(&report, history, manifest), manifest);
    // The day's count is the service's alone.
    let (explanation, detection) = runtime.block_on(async {
        let detect = model_client.detect(&pending.questions, risk_level, known, 0);
        tokio::join!(model_client.explain_incident(&mut report, known, None, 0), detect)
    });

    if explanation.outcome == Outcome::OverBudget {
        anstream::eprintln!("warning: The model was not asked: see `max_input_tokens` and `max_daily_tokens`.");
    }
    explanation.review().iter().for_each(|concern| warn(concern, &explanation.attempts));
    if let Some(unread) = detection.unread.filter(|unread| unread.is_failure()) {
        warn(&unread.sentence(&model.name), &detection.attempts);
    }
    if pending.questions.is_empty() {
        return Ok((report, calls));
    }
    let cited = report.add_reading(pending, &detection.reading, manifest);
    Ok((report, calls.with(cited)))
}

/// The model's entries for `tools`, as far as the history bears them out.
pub(super) fn suggestions(config: &Config, tools: &[&str], history: &History) -> anyhow::Result<Replayed> {
    let model = config.model().filter(|model| model.detail == Detail::Full);
    let model =
        model.context("suggestions need a [models.default] that may see values; add one, or remove --config")?;
    if tools.is_empty() {
        return Ok(Replayed::default());
    }
    let runtime = Runtime::new()?;
    let redactor = runtime.block_on(stored::redactor(config))?;
    let redacted = redactor.as_ref().map(|redactor| redactor.whole(history));
    let model_client = connect(config, model, redactor.as_ref())?;
    let (suggestions, attempts) =
        runtime.block_on(model_client.describe_tools(tools, redacted.as_ref().unwrap_or(history)));
    if suggestions.is_none() {
        warn("The model gave no usable answer, so the draft has none of its entries.", &attempts);
    }
    let replayed = replay(&suggestions.unwrap_or_default(), &model.name, history);
    for (tool, reason) in &replayed.refused {
        warn(&format!("The model's entry for {tool} is left out: {reason}."), &[]);
    }
    Ok(replayed)
}

fn connect(config: &Config, model: &Settings, redactor: Option<&Redactor>) -> anyhow::Result<ModelClient> {
    let client = Client::with_settings(Clock::system(), &config.http)?;
    let mut model_client = ModelClient::new(model, &config.folder, &client)?;
    if let Some(redactor) = redactor {
        model_client.redact_with(redactor);
    }
    Ok(model_client)
}

fn warn(concern: &str, attempts: &[Attempt]) {
    anstream::eprintln!("warning: {}", one_line(concern, 1000));
    for error in attempts.iter().rfind(|attempt| !attempt.errors.is_empty()).iter().flat_map(|it| &it.errors) {
        anstream::eprintln!("  {}", one_line(error, 300));
    }
}
