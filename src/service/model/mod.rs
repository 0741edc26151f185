//! What a model does: it reads the crossings that the rules could not settle, and finds words for their findings, for
//! flagged sessions and for an agent's intent.
//!
//! A model adds, and never overwrites. An answer that passes every check is kept beside the rules' words, under the
//! model's name. Whatever else happens, the report goes on without it.

mod answer;
mod background;
mod describe_tools;
mod detect;
mod evidence;
mod grounding;
mod intent;
mod prompt;
mod record;
mod run;
mod schema;
mod settings;
mod shared;
mod slots;
mod summary;

use std::collections::BTreeMap;
use std::path::Path;

pub(crate) use self::background::Background;
use self::detect::KeptAnswers;
pub(crate) use self::detect::{Detection, WhyUnread};
use self::evidence::PromptInput;
pub use self::prompt::PromptError;
use self::prompt::{Purpose, Templates};
pub use self::record::{Attempt, Doubt, Explanation, Outcome};
pub(crate) use self::run::FailureCause;
use self::run::ModelRun;
pub use self::settings::Settings;
use self::shared::{SharedReplies, SharedReply};
pub(crate) use self::summary::{Summarizer, SummaryBrief};
use crate::analysis::meaning::Manifest;
use crate::analysis::redact::Redactor;
use crate::analysis::report::{Detail, Report};
use crate::analysis::trace::History;
use crate::vendors::http::Client;
use crate::vendors::models::Model;
pub use crate::vendors::models::Usage;

/// A configured model and its prompts. Keep one, since investigations share its answers.
pub struct ModelClient {
    settings: Settings,
    model: Model,
    templates: Vec<Templates>,
    replies: SharedReplies,
    kept_answers: KeptAnswers,
    redactor: Option<Redactor>,
}

impl ModelClient {
    /// Loads the prompts. `folder` is the configuration file's, which a relative `prompts` starts from.
    pub fn new(settings: &Settings, folder: &Path, client: &Client) -> Result<Self, PromptError> {
        let overrides = settings.prompts.as_ref().map(|prompts| folder.join(prompts));
        Ok(Self {
            settings: settings.clone(),
            model: Model::new(
                &settings.name,
                &settings.provider,
                client,
                settings.deadline.saturating_mul(detect::DEADLINES),
            ),
            templates: Templates::load_all(overrides.as_deref())?,
            replies: SharedReplies::default(),
            kept_answers: KeptAnswers::default(),
            redactor: None,
        })
    }

    /// Whether it is to read crossings.
    pub(crate) fn detects(&self) -> bool {
        self.settings.question_limits().is_some()
    }

    /// Adds to the day's count so that a run stops once half of the day's tokens are gone.
    pub(crate) fn spent_with_half_reserved(&self, tokens_today: u64) -> u64 {
        tokens_today + u64::from(self.settings.max_daily_tokens.get().div_ceil(2))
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
    pub async fn explain(
        &self,
        report: &mut Report,
        history: &History,
        manifest: &Manifest,
        tokens_today: u64,
    ) -> Explanation {
        let background = self.background(report, history, manifest);
        self.explain_incident(report, (&background, manifest), None, tokens_today).await
    }

    /// What it will need of a redacted history to explain this report, and to read its crossings.
    pub(crate) fn background(&self, report: &Report, history: &History, manifest: &Manifest) -> Background {
        let shown_whole = if self.settings.detail == Detail::Full { self.settings.max_findings() } else { 0 };
        Background::new(report.active_findings().take(shown_whole), history, manifest)
    }

    /// As [`Self::explain`], and tells the model the incident's title, which must be redacted already.
    #[tracing::instrument(name = "explain", skip_all, fields(model = self.settings.name))]
    pub(crate) async fn explain_incident(
        &self,
        report: &mut Report,
        (background, manifest): (&Background, &Manifest),
        incident_title: Option<&str>,
        tokens_today: u64,
    ) -> Explanation {
        let detail = self.settings.detail;
        let shown = report.with_detail(detail);
        // A title may quote values.
        let incident_title = incident_title.filter(|_| detail == Detail::Full);
        let mut findings: Vec<_> = shown.active_findings().take(self.settings.max_findings()).collect();
        if findings.is_empty() {
            return Explanation::new(Outcome::NoFindings);
        }
        let mut run = ModelRun::new(self, tokens_today);
        let Ok(mut turns) =
            tokio::time::timeout(self.settings.deadline, self.replies.lock_findings(&findings, incident_title)).await
        else {
            return Explanation::new(Outcome::Failed);
        };
        let earlier: BTreeMap<_, _> = turns.iter().filter_map(|(id, turn)| Some((id.clone(), turn.reply()?))).collect();
        turns.retain(|id, _| !earlier.contains_key(id));
        findings.retain(|finding| turns.contains_key(&finding.finding_id));

        let mut explanation =
            Explanation { shared: earlier.keys().cloned().collect(), ..Explanation::new(Outcome::Explained) };
        let mut replies: Vec<SharedReply> = earlier.into_values().collect();
        if !findings.is_empty() {
            let risk_level = shown.coverage.risk_level;
            let answer =
                run.answer(&PromptInput { findings, incident_title, risk_level, detail, background, manifest }).await;
            for (id, mut turn) in turns {
                let reply = match &answer {
                    Ok(answer) => answer.about(&id).cloned().map(SharedReply::Explained),
                    Err(outcome) => (*outcome == Outcome::Failed).then_some(SharedReply::Failed),
                };
                replies.extend(reply.inspect(|reply| turn.keep(reply.clone())));
            }
            explanation.outcome = answer.err().unwrap_or(Outcome::Explained);
        }
        for reply in replies {
            match reply {
                SharedReply::Explained(entry) => explanation.doubts.extend(entry.apply(report, &self.settings.name)),
                SharedReply::Failed => explanation.outcome = Outcome::Failed,
            }
        }
        Explanation { attempts: run.attempts, ..explanation }
    }
}
