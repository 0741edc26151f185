//! The race prompt: a model reads the crossings that the rules could not settle, and code checks what it says.

mod checks;
mod controls;
mod plan;
mod request;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};

use self::plan::Plan;
use self::request::{CONTROL_TOKENS, Reply, Request};
use super::prompt::{Purpose, tokens_in};
use super::run::{Allowance, FailureCause, ModelRun};
use super::slots::{Slot, Slots};
use super::{Attempt, Background, ModelClient, Outcome};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Judgement, ModelJudgements, Question, RiskLevel};
use crate::analysis::trace::text::one_line;

/// No note waits for these answers, and they are long, so each may take this many times the model's `deadline`.
pub(super) const DEADLINES: u32 = 5;
const ANSWER_LIFE: Duration = Duration::from_hours(2);
/// A model that is down is not asked again by each incident of a storm.
const FAILURE_LIFE: Duration = Duration::from_mins(1);
/// The share of a prompt that descriptions of tools and resources may take.
const CONTEXT_SHARE: u32 = 8;

/// What came of asking about each crossing, by its content, so that a storm pays once.
pub(super) type KeptAnswers = Slots<KeptAnswer>;

pub(super) struct KeptAnswer {
    answer: Result<Judgement, WhyUnread>,
    /// Its share of its request. A later run counts that against its own budget, and so stops where the first did.
    tokens: u64,
    expiry: Instant,
}

/// Why a model did not read all that it was to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WhyUnread {
    FailedControls,
    Failed(FailureCause),
    DailyBudget,
    TooLong,
    RunBudget,
}

/// One run of the race prompt.
pub(crate) struct Detection {
    pub reading: ModelJudgements,
    pub unread: Option<WhyUnread>,
    pub attempts: Vec<Attempt>,
}

impl ModelClient {
    /// Asks about the most pressing of `questions`, until `max_detect_tokens` or the day's tokens are spent.
    #[tracing::instrument(skip_all, fields(model = self.settings.name))]
    pub(crate) async fn detect(
        &self,
        questions: &[Question],
        risk_level: RiskLevel,
        (background, manifest): (&Background, &Manifest),
        tokens_today: u64,
    ) -> Detection {
        let context_tokens = self.settings.max_input_tokens.get() / CONTEXT_SHARE;
        let context = background.detect_context(questions, risk_level, manifest, context_tokens);
        let instructions = self.templates(Purpose::Detect).render("", &[]).map_or(0, |prompt| prompt.tokens());
        let overhead = instructions + CONTROL_TOKENS + tokens_in(&context.to_string()) + 10;
        let mut run = DetectRun {
            model_client: self,
            questions,
            context,
            plan: Plan::new(questions, overhead, &self.settings),
            left_today: u64::from(self.settings.max_daily_tokens.get()).saturating_sub(tokens_today),
            attempts: Vec::new(),
            unread: None,
        };
        while run.ask_next().await {}

        let DetectRun { plan, attempts, unread, .. } = run;
        let is_too_long = || !questions.iter().all(|question| plan.fits(question));
        let unread = unread
            .or_else(|| (!plan.waiting().is_empty()).then_some(WhyUnread::RunBudget))
            .or_else(|| is_too_long().then_some(WhyUnread::TooLong));
        let model = self.settings.name.clone();
        let why_unread = unread.map(|unread| unread.sentence(&model));
        Detection { reading: ModelJudgements { model, judgements: plan.judgements, why_unread }, unread, attempts }
    }

    /// Asks about the controls alone. Returns why the model fails them, if it does.
    pub(crate) async fn try_controls(&self) -> (Option<WhyUnread>, Vec<Attempt>) {
        let context = Background::default().detect_context(&[], RiskLevel::Medium, &Manifest::default(), 0);
        let allowance = Allowance::new(self.settings.max_daily_tokens.get().into());
        let (judgements, attempts) =
            self.ask_about(Request { context: &context, questions: Vec::new() }, allowance).await;
        (judgements.err(), attempts)
    }

    async fn ask_about(
        &self,
        request: Request<'_>,
        allowance: Allowance,
    ) -> (Result<Vec<Judgement>, WhyUnread>, Vec<Attempt>) {
        let mut run = ModelRun::within(self, allowance);
        let judgements = match run.answer(&request).await {
            Ok(Reply::Judgements(judgements)) => Ok(judgements),
            Ok(Reply::FailedControls) => {
                let error = "It misjudged a made-up crossing whose answer is known, so its answer was discarded";
                run.attempts.last_mut().into_iter().for_each(|attempt| attempt.errors.push(error.to_owned()));
                Err(WhyUnread::FailedControls)
            }
            Err(Outcome::OverBudget) => Err(WhyUnread::DailyBudget),
            Err(_) => Err(WhyUnread::Failed(run.last_failure)),
        };
        (judgements, run.attempts)
    }
}

struct DetectRun<'a> {
    model_client: &'a ModelClient,
    questions: &'a [Question],
    context: Value,
    plan: Plan<'a>,
    left_today: u64,
    attempts: Vec<Attempt>,
    unread: Option<WhyUnread>,
}

impl DetectRun<'_> {
    /// Sends the next requests side by side. Returns whether they got anywhere.
    async fn ask_next(&mut self) -> bool {
        let planned = self.plan.next_requests();
        let key = |place: usize| json!([self.context["risk_level"], self.questions[place].shown()]).to_string();
        let keys: BTreeMap<usize, String> = planned.iter().flatten().map(|&place| (place, key(place))).collect();
        let mut slots = self.model_client.kept_answers.lock_all(keys.values()).await;

        let is_new = |place: &&usize| slots[&keys[place]].as_ref().is_none_or(|kept| kept.expiry <= Instant::now());
        let requests = planned.iter().map(|places| Vec::from_iter(places.iter().filter(is_new).copied()));
        let requests: Vec<Vec<usize>> = requests.filter(|places| !places.is_empty()).collect();
        let allowance = Allowance::new(self.left_today.min(self.plan.tokens_left));
        let replies = join_all(requests.iter().map(|places| {
            let questions = places.iter().map(|&place| &self.questions[place]).collect();
            self.model_client.ask_about(Request { context: &self.context, questions }, allowance.clone())
        }));
        for (places, (judgements, attempts)) in requests.iter().zip(replies.await) {
            let tokens: u64 = attempts.iter().map(|attempt| attempt.tokens.total()).sum();
            self.left_today = self.left_today.saturating_sub(tokens);
            self.attempts.extend(attempts);
            keep(places.iter().map(|place| &keys[place]).collect(), judgements, tokens, &mut slots);
        }

        let mut got_anywhere = false;
        for (place, key) in keys {
            let Some(kept) = slots[&key].as_ref() else { continue };
            self.plan.tokens_left = self.plan.tokens_left.saturating_sub(kept.tokens);
            match &kept.answer {
                Ok(judgement) => (self.plan.judgements[place], got_anywhere) = (Some(judgement.clone()), true),
                Err(why) => {
                    self.plan.given_up.insert(place);
                    self.unread = self.unread.into_iter().chain([*why]).min();
                }
            }
        }
        got_anywhere
    }
}

/// A question that its retry's shorter prompt left out gets nothing, and so is asked again.
fn keep(
    keys: Vec<&String>,
    judgements: Result<Vec<Judgement>, WhyUnread>,
    tokens: u64,
    slots: &mut BTreeMap<String, Slot<KeptAnswer>>,
) {
    let (answers, life): (Vec<_>, _) = match judgements {
        Ok(judgements) => (judgements.into_iter().map(Ok).collect(), ANSWER_LIFE),
        // Sweeps run out before incidents do.
        Err(WhyUnread::DailyBudget) => (vec![Err(WhyUnread::DailyBudget); keys.len()], Duration::ZERO),
        Err(why) => (vec![Err(why); keys.len()], FAILURE_LIFE),
    };
    let (tokens, expiry) = (tokens.div_ceil(answers.len().max(1) as u64), Instant::now() + life);
    let mut answers = answers.into_iter();
    for key in keys {
        if let Some(slot) = slots.get_mut(key) {
            **slot = answers.next().map(|answer| KeptAnswer { answer, tokens, expiry });
        }
    }
}

impl WhyUnread {
    /// It quotes no answer, so it is fit for any sink.
    pub(crate) fn sentence(self, model: &str) -> String {
        let why = match self {
            Self::FailedControls => "misjudged a made-up case whose answer is known, so its answer was discarded",
            Self::Failed(FailureCause::NoAnswer) => "was asked, and did not answer",
            Self::Failed(FailureCause::CutShort) => "had too little room for the prompt or for its answer",
            Self::Failed(FailureCause::Invalid) => "gave no answer that passed the checks",
            Self::DailyBudget => "has spent its tokens for the day",
            Self::TooLong => "cannot take that many calls in `max_input_tokens`",
            Self::RunBudget => "read as many as `max_detect_tokens` allows",
        };
        format!("The model {} {why}.", one_line(model, 60))
    }

    /// Whether the model did badly, as against a limit doing its job.
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::FailedControls | Self::Failed(_))
    }
}
