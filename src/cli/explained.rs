//! The model's part of `racemark analyze --config`.

use tokio::runtime::Runtime;

use crate::clock::Clock;
use crate::config::Config;
use crate::explain::{Explainer, Outcome};
use crate::http::Client;
use crate::manifest::Manifest;
use crate::report::Report;
use crate::trace::History;
use crate::trace::text::one_line;

/// Has the configuration's model, if it has one, word the findings. A model that fails costs only a warning.
pub(super) fn with_model(
    config: &Config,
    report: &mut Report,
    history: &History,
    manifest: &Manifest,
) -> anyhow::Result<()> {
    let Some(model) = config.model() else { return Ok(()) };
    let explainer = Explainer::new(model, &config.folder, &Client::new(Clock::system())?)?;
    // The day's count is the service's, and lives in a database that this command does not open.
    let explanation = Runtime::new()?.block_on(explainer.explain(report, history, manifest, 0));

    if explanation.outcome == Outcome::OverBudget {
        anstream::eprintln!("warning: The model was not asked: see `max_input_tokens` and `max_daily_tokens`.");
    }
    if let Some(concern) = explanation.review() {
        anstream::eprintln!("warning: {}", one_line(&concern, 1000));
        for error in explanation.attempts.last().into_iter().flat_map(|attempt| &attempt.errors) {
            anstream::eprintln!("  {}", one_line(error, 300));
        }
    }
    Ok(())
}
