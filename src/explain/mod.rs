//! A model's words for the detector's findings, for flagged sessions, and for an agent's intent.
//!
//! The detector decides and the model explains. An answer that passes every check replaces five descriptions of each
//! finding, and can touch nothing else. Whatever else happens, the report goes on in the detector's own words.

mod answer;
mod evidence;
mod grounding;
mod intent;
mod model;
mod prompt;
mod record;
mod run;
mod schema;
mod settings;
mod shared;
mod summary;

use std::collections::BTreeMap;
use std::path::Path;

use self::evidence::Material;
use self::model::Model;
pub use self::model::Usage;
pub use self::prompt::PromptError;
use self::prompt::{Purpose, Templates};
pub use self::record::{Attempt, Doubt, Explanation, Outcome};
use self::run::Run;
pub use self::settings::Settings;
use self::shared::{Replies, Reply};
pub(crate) use self::summary::{Brief, Summarist};
use crate::http::Client;
use crate::manifest::Manifest;
use crate::report::{Redactor, Report};
use crate::trace::History;

/// A configured model and its prompts. Keep one, since investigations share its answers.
pub struct Explainer {
    settings: Settings,
    model: Model,
    templates: Vec<Templates>,
    replies: Replies,
    redactor: Option<Redactor>,
}

impl Explainer {
    /// Loads the prompts. `folder` is the configuration file's, which a relative `prompts` starts from.
    pub fn new(settings: &Settings, folder: &Path, client: &Client) -> Result<Self, PromptError> {
        let overrides = settings.prompts.as_ref().map(|prompts| folder.join(prompts));
        Ok(Self {
            settings: settings.clone(),
            model: Model::new(&settings.name, &settings.provider, client, settings.deadline),
            templates: Templates::load_all(overrides.as_deref())?,
            replies: Replies::default(),
            redactor: None,
        })
    }

    fn templates(&self, purpose: Purpose) -> &Templates {
        &self.templates[purpose as usize]
    }

    /// Has the model's answers redacted. What it is shown must be redacted already.
    pub(crate) fn redact_with(&mut self, redactor: &Redactor) {
        self.redactor = Some(redactor.clone());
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
        let shown = report.with_detail(self.settings.detail);
        let mut findings: Vec<_> = shown.active_findings().take(self.settings.max_findings()).collect();
        if findings.is_empty() {
            return Explanation::new(Outcome::NoFindings);
        }
        let mut run = Run::new(self, tokens_today);
        let Ok(mut turns) = tokio::time::timeout(self.settings.deadline, self.replies.take_turns(&findings)).await
        else {
            return Explanation::new(Outcome::Failed);
        };
        let earlier: BTreeMap<_, _> = turns.iter().filter_map(|(id, turn)| Some((id.clone(), turn.reply()?))).collect();
        turns.retain(|id, _| !earlier.contains_key(id));
        findings.retain(|finding| turns.contains_key(&finding.finding_id));

        let mut explanation =
            Explanation { shared: earlier.keys().cloned().collect(), ..Explanation::new(Outcome::Explained) };
        let mut replies: Vec<Reply> = earlier.into_values().collect();
        if !findings.is_empty() {
            let (risk_level, detail) = (shown.coverage.risk_level, self.settings.detail);
            let answer = run.answer(&Material { findings, risk_level, detail, history, manifest }).await;
            for (id, mut turn) in turns {
                let reply = match &answer {
                    Ok(answer) => answer.about(&id).cloned().map(Reply::Explained),
                    Err(outcome) => (*outcome == Outcome::Failed).then_some(Reply::Failed),
                };
                replies.extend(reply.inspect(|reply| turn.keep(reply.clone())));
            }
            explanation.outcome = answer.err().unwrap_or(Outcome::Explained);
        }
        for reply in replies {
            match reply {
                Reply::Explained(entry) => explanation.doubts.extend(entry.apply(report, &self.settings.name)),
                Reply::Failed => explanation.outcome = Outcome::Failed,
            }
        }
        Explanation { attempts: run.attempts, ..explanation }
    }
}
