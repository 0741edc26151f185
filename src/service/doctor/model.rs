//! Has the model explain a made-up race, which tries its key, name, output mode and deadline at once.

use super::{Check, Reach};
use crate::analysis::analyze;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::Options;
use crate::analysis::trace::Recording;
use crate::service::config::Config;
use crate::service::model::{Explainer, Explanation, Outcome};
use crate::telemetry::clock::Clock;
use crate::vendors::http::Client;

const SUBJECT: &str = "models.default";

const CALLS: &str = include_str!("../../../examples/calls.jsonl");
const TOOLS: &str = include_str!("../../../examples/inventory.manifest.toml");

pub(super) async fn check(config: &Config, client: &Client, reach: Reach, clock: &Clock) -> Option<Check> {
    let settings = config.model()?;
    Some(match Explainer::new(settings, &config.folder, client) {
        Err(error) => Check::failed(SUBJECT, error.to_string()),
        Ok(_) if reach == Reach::Offline => Check::offline(SUBJECT),
        Ok(explainer) => judge(&settings.name, &explain_sample(&explainer, clock).await),
    })
}

async fn explain_sample(explainer: &Explainer, clock: &Clock) -> Explanation {
    let history = Recording::read(CALLS.as_bytes()).expect("the example is valid").into_history();
    let manifest = Manifest::parse(TOOLS).expect("the example is valid");
    let mut report = analyze(&history, &manifest, &Options::new(clock.now()));
    explainer.explain(&mut report, &history, &manifest, 0).await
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
