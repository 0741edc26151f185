//! Has the model explain a made-up race, which tries its key, name, output mode and deadline, and judge the controls.

use super::{Check, Reach};
use crate::analysis::analyze;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::Options;
use crate::analysis::trace::Recording;
use crate::service::config::Config;
use crate::service::model::{Explanation, FailureCause, ModelClient, Outcome, WhyUnread};
use crate::telemetry::clock::Clock;
use crate::vendors::http::Client;

const SUBJECT: &str = "models.default";

const CALLS: &str = include_str!("../../../examples/calls.jsonl");
const TOOLS: &str = include_str!("../../../examples/inventory.manifest.toml");

pub(super) async fn check(config: &Config, client: &Client, reach: Reach, clock: &Clock) -> Vec<Check> {
    let Some(settings) = config.model() else { return Vec::new() };
    let model_client = match ModelClient::new(settings, &config.folder, client) {
        Err(error) => return vec![Check::failed(SUBJECT, error.to_string())],
        Ok(_) if reach == Reach::Offline => return vec![Check::offline(SUBJECT)],
        Ok(model_client) => model_client,
    };
    let explanation = explain_sample(&model_client, clock).await;
    let mut checks = vec![judge(&settings.name, &explanation)];
    if model_client.detects() && explanation.attempts.iter().any(|attempt| attempt.raw_answer.is_some()) {
        checks.push(controls(&settings.name, &model_client).await);
    }
    checks
}

async fn controls(name: &str, model_client: &ModelClient) -> Check {
    let (failure, attempts) = model_client.try_controls().await;
    let Some(failure) = failure else {
        return Check::passed(
            SUBJECT,
            format!("{name} passes the controls: it told a made-up race from a harmless case"),
        );
    };
    let errors = attempts.last().map(|attempt| attempt.errors.join(" ")).unwrap_or_else(|| failure.sentence(name));
    let fix = if failure == WhyUnread::Failed(FailureCause::CutShort) {
        "Give the model a context of 16,000 tokens or more, or set `detect = false`."
    } else {
        "Choose a stronger model, or set `detect = false`. Until then, what the rules do not understand is inconclusive."
    };
    Check::warning(SUBJECT, format!("{name} does not pass the controls: {errors}")).fix(fix)
}

async fn explain_sample(model_client: &ModelClient, clock: &Clock) -> Explanation {
    let history = Recording::read(CALLS.as_bytes()).expect("the example is valid").into_history();
    let manifest = Manifest::parse(TOOLS).expect("the example is valid");
    let mut report = analyze(&history, &manifest, &Options::new(clock.now()));
    model_client.explain(&mut report, &history, &manifest, 0).await
}

fn judge(name: &str, explanation: &Explanation) -> Check {
    let Some(last) = explanation.attempts.last() else {
        return Check::failed(SUBJECT, "the budget is too small for the smallest finding")
            .fix("Raise `max_input_tokens` or `max_daily_tokens`.");
    };
    let errors = last.errors.join(" ");
    if explanation.outcome == Outcome::Explained {
        Check::passed(SUBJECT, format!("{name} explained a made-up race in {} tokens", explanation.tokens()))
    } else if explanation.attempts.iter().any(|attempt| attempt.raw_answer.is_some()) {
        Check::warning(SUBJECT, format!("{name} answered, but not usably: {errors}"))
            .fix("Choose a stronger model or another `output`. Until then notes go out without it.")
    } else {
        Check::failed(SUBJECT, errors).fix(
            "After a 401 or 403 check `token`, and that `url` is its region. After a 404 check `name`, since vendors \
             retire models. If time ran out, raise `deadline`.",
        )
    }
}
