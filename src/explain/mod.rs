//! A model's words for the detector's findings.
//!
//! The detector decides and the model explains. An answer that passes every check replaces five descriptions of each
//! finding, and can touch nothing else. Whatever else happens, the report goes on in the detector's own words.

mod answer;
mod evidence;
mod grounding;
mod model;
mod prompt;
mod record;
mod run;
mod schema;
mod settings;

use std::path::Path;

use self::model::Model;
pub use self::model::Usage;
pub use self::prompt::PromptError;
use self::prompt::Templates;
pub use self::record::{Attempt, Doubt, Explanation, Outcome};
use self::run::Run;
pub use self::settings::Settings;
use crate::http::Client;
use crate::manifest::Manifest;
use crate::report::Report;
use crate::trace::History;

/// A configured model and its prompts.
pub struct Explainer {
    settings: Settings,
    model: Model,
    templates: Templates,
}

impl Explainer {
    /// Loads the prompts. `folder` is the configuration file's, which a relative `prompts` starts from.
    pub fn new(settings: &Settings, folder: &Path, client: &Client) -> Result<Self, PromptError> {
        let overrides = settings.prompts.as_ref().map(|prompts| folder.join(prompts));
        Ok(Self {
            settings: settings.clone(),
            model: Model::new(&settings.name, &settings.provider, client, settings.deadline),
            templates: Templates::load(overrides.as_deref())?,
        })
    }

    /// Has the model explain the report's most pressing findings, and returns by the deadline.
    ///
    /// `tokens_today` is the sum of [`Explanation::tokens`] over the day so far, by which `max_daily_tokens` is kept.
    #[tracing::instrument(skip_all, fields(model = self.settings.name))]
    pub async fn explain(
        &self,
        report: &mut Report,
        history: &History,
        manifest: &Manifest,
        tokens_today: u64,
    ) -> Explanation {
        if report.active_findings().next().is_none() {
            return Explanation::new(Outcome::NoFindings, Vec::new());
        }
        let mut run = Run::new(self, tokens_today);
        match run.answer(&evidence::Material { report, history, manifest }).await {
            Ok(answer) => {
                let doubts = answer.apply(report, &self.settings.name);
                Explanation { doubts, ..Explanation::new(Outcome::Explained, run.attempts) }
            }
            Err(outcome) => Explanation::new(outcome, run.attempts),
        }
    }
}
