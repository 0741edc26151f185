//! Asking, and asking again, inside the deadline and the token budgets.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::prompt::{Prompt, Purpose, tokens_in};
use super::schema::Faults;
use super::{Attempt, ModelClient, Outcome};
use crate::analysis::trace::text::one_line;
use crate::vendors::http::{Arrival, Failure, Reason};
use crate::vendors::models::{Completion, Question, Stop, Usage};

/// The pause before trying a failing provider again, if it names none.
const USUAL_PAUSE: Duration = Duration::from_millis(500);
/// Half of the smallest context. A prompt that was counted below this was not cut to fit one.
const SHORTEST_CUT: u32 = 250;

/// Something to ask a model.
pub(super) trait Task {
    const PURPOSE: Purpose;
    const ATTEMPTS: usize;
    /// Whether nobody is waiting, so that each attempt may take the model's whole `deadline`.
    const DEADLINE_PER_ATTEMPT: bool = false;
    /// How many times the model's `deadline` it may take.
    const DEADLINES: u32 = 1;
    /// What was chosen to be shown, which is all that an answer may refer to.
    type Shown;
    type Answer;

    /// The evidence as JSON of at most `tokens`. `None` if too little fits.
    ///
    /// `instructions` are all else that the model is told, which an answer may not hand back.
    fn select(&self, tokens: u32, instructions: &str) -> Option<(Value, Self::Shown)>;

    fn check(&self, text: &str, shown: &Self::Shown) -> Result<Self::Answer, Faults>;
}

pub(super) struct ModelRun<'a> {
    model_client: &'a ModelClient,
    began: Instant,
    deadline: Duration,
    allowance: Allowance,
    max_input_tokens: u32,
    max_output_tokens: u32,
    /// What the next prompt says was wrong with the last answer.
    errors_to_mend: Vec<String>,
    pub attempts: Vec<Attempt>,
    pub last_failure: FailureCause,
}

/// The tokens that may still be spent. Clones share them, so requests that run side by side stay within one limit.
#[derive(Clone)]
pub(super) struct Allowance(Arc<AtomicU64>);

impl Allowance {
    pub fn new(tokens: u64) -> Self {
        Self(Arc::new(tokens.into()))
    }

    /// Returns whether there were that many.
    fn reserve(&self, tokens: u64) -> bool {
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(tokens)).is_ok()
    }

    fn settle(&self, reserved: u64, used: u64) {
        let settled = |left: u64| Some((left + reserved).saturating_sub(used));
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, settled).ok();
    }
}

/// Why a run has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FailureCause {
    NoAnswer,
    /// The prompt or the answer did not fit.
    CutShort,
    Invalid,
}

/// Why an attempt gave no answer, and what to do about it.
struct AttemptFailure {
    errors: Vec<String>,
    recovery: Recovery,
}

enum Recovery {
    NameTheErrors,
    AllowLongerAnswer,
    /// To this many tokens.
    ShortenPrompt(u32),
    Wait(Duration),
    GiveUp,
}

impl AttemptFailure {
    fn new(error: impl Into<String>, recovery: Recovery) -> Self {
        Self { errors: vec![error.into()], recovery }
    }
}

impl<'a> ModelRun<'a> {
    pub fn new(model_client: &'a ModelClient, tokens_today: u64) -> Self {
        let left_today = u64::from(model_client.settings.max_daily_tokens.get()).saturating_sub(tokens_today);
        Self::within(model_client, Allowance::new(left_today))
    }

    pub fn within(model_client: &'a ModelClient, allowance: Allowance) -> Self {
        let settings = &model_client.settings;
        Self {
            model_client,
            began: Instant::now(),
            deadline: settings.deadline,
            allowance,
            max_input_tokens: settings.max_input_tokens.get(),
            max_output_tokens: settings.max_output_tokens.get(),
            errors_to_mend: Vec::new(),
            attempts: Vec::new(),
            last_failure: FailureCause::NoAnswer,
        }
    }

    pub async fn answer<T: Task>(&mut self, task: &T) -> Result<T::Answer, Outcome> {
        self.deadline = self.model_client.settings.deadline.saturating_mul(T::DEADLINES);
        while let Some((shown, prompt)) = self.prepare(task)? {
            if T::DEADLINE_PER_ATTEMPT {
                self.began = Instant::now();
            }
            let AttemptFailure { errors, recovery } = match self.attempt(task, &shown, &prompt).await {
                Ok(answer) => return Ok(answer),
                Err(failed) => failed,
            };
            self.last_failure = match recovery {
                Recovery::NameTheErrors => FailureCause::Invalid,
                Recovery::AllowLongerAnswer | Recovery::ShortenPrompt(_) => FailureCause::CutShort,
                Recovery::Wait(_) | Recovery::GiveUp => FailureCause::NoAnswer,
            };
            match recovery {
                _ if self.attempts.len() == T::ATTEMPTS => break,
                Recovery::NameTheErrors => self.errors_to_mend = errors,
                Recovery::AllowLongerAnswer => self.max_output_tokens = self.max_output_tokens.saturating_mul(2),
                Recovery::ShortenPrompt(tokens) => self.max_input_tokens = tokens,
                Recovery::Wait(pause) if pause < self.time_left() => tokio::time::sleep(pause).await,
                Recovery::Wait(_) | Recovery::GiveUp => break,
            }
        }
        Err(if self.attempts.is_empty() { Outcome::OverBudget } else { Outcome::Failed })
    }

    /// The next prompt, unless the budgets leave no room for one.
    fn prepare<T: Task>(&self, task: &T) -> Result<Option<(T::Shown, Prompt)>, Outcome> {
        let render = |evidence: &str, errors_to_mend: &[String]| {
            let prompt = self.model_client.templates(T::PURPOSE).render(evidence, errors_to_mend);
            prompt.inspect_err(|error| tracing::error!(%error, "a prompt failed to render")).or(Err(Outcome::Failed))
        };
        let room = self.max_input_tokens.saturating_sub(render("", &self.errors_to_mend)?.tokens());
        // Not the errors, which may name the very words to use.
        let bare = render("", &[])?;
        // A template need not show the schema, which the provider is sent in any case.
        let instructions = format!("{} {} {}", bare.system, bare.user, T::PURPOSE.schema().wire);
        let Some((evidence, shown)) = task.select(room, &instructions) else {
            tracing::warn!("nothing fits in a prompt; raise max_input_tokens");
            return Ok(None);
        };
        let prompt = render(&evidence.to_string(), &self.errors_to_mend)?;
        if !self.allowance.reserve(self.most_tokens(&prompt)) {
            tracing::warn!("the tokens are spent; see max_daily_tokens and max_detect_tokens");
            return Ok(None);
        }
        Ok(Some((shown, prompt)))
    }

    async fn attempt<T: Task>(
        &mut self,
        task: &T,
        shown: &T::Shown,
        prompt: &Prompt,
    ) -> Result<T::Answer, AttemptFailure> {
        let reply = self.ask(prompt, T::PURPOSE).await;
        let verdict = match &reply {
            Ok(completion) => judge(completion, prompt, |text| task.check(text, shown)),
            Err(failure) if failure.retryable => {
                Err(AttemptFailure::new(&failure.message, Recovery::Wait(failure.retry_after.unwrap_or(USUAL_PAUSE))))
            }
            Err(failure) => Err(AttemptFailure::new(format!("{failure}. {}", failure.reason.fix()), Recovery::GiveUp)),
        };
        let tokens = usage(&reply, prompt);
        self.allowance.settle(self.most_tokens(prompt), tokens.total());
        let (raw_answer, request_id) = reply.map(|reply| (Some(reply.text), reply.request_id)).unwrap_or_default();
        self.attempts.push(Attempt {
            model: self.model_client.settings.name.clone(),
            prompt_version: self.model_client.templates(T::PURPOSE).version.clone(),
            raw_answer: raw_answer.filter(|text| !text.is_empty()),
            errors: verdict.as_ref().err().map(|failed| failed.errors.clone()).unwrap_or_default(),
            tokens,
            request_id,
        });
        verdict
    }

    async fn ask(&self, prompt: &Prompt, purpose: Purpose) -> Result<Completion, Failure> {
        let Prompt { system, user } = prompt;
        let question =
            Question { system, user, schema: &purpose.schema().wire, max_output_tokens: self.max_output_tokens };
        let reply = tokio::time::timeout(self.time_left(), self.model_client.model.ask(&question)).await;
        let mut reply = reply.unwrap_or_else(|_| {
            let deadline = humantime::format_duration(self.deadline);
            Err(Failure::new(Reason::Timeout, format!("The model did not answer within {deadline}")))
        });
        if let Some(redactor) = &self.model_client.redactor {
            let words = match &mut reply {
                Ok(Completion { stop: Stop::Refused(why), text, .. }) => vec![why, text],
                Ok(completion) => vec![&mut completion.text],
                Err(failure) => vec![&mut failure.message],
            };
            words.into_iter().for_each(|words| *words = redactor.text(words).into_owned());
        }
        reply.inspect_err(|failure| tracing::warn!(reason = failure.reason.as_str(), %failure, "the model failed"))
    }

    fn most_tokens(&self, prompt: &Prompt) -> u64 {
        u64::from(prompt.tokens()) + u64::from(self.max_output_tokens)
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_sub(self.began.elapsed())
    }
}

fn judge<A>(
    completion: &Completion,
    prompt: &Prompt,
    check: impl Fn(&str) -> Result<A, Faults>,
) -> Result<A, AttemptFailure> {
    let shorter = prompt.tokens() / 3 * 2;
    let read = completion.usage.map_or(0, |usage| usage.input_tokens);
    Err(match &completion.stop {
        // What was read is half of the context, so half as much again leaves room for the answer.
        Stop::Finished | Stop::CutOff if was_cut(prompt.tokens(), read) => AttemptFailure::new(
            "The server read only part of the prompt; raise its context, or lower max_input_tokens",
            Recovery::ShortenPrompt(shorter.min(read + read / 2)),
        ),
        Stop::Finished => match check(&completion.text) {
            Ok(answer) => return Ok(answer),
            Err(errors) => AttemptFailure { errors, recovery: Recovery::NameTheErrors },
        },
        Stop::CutOff => {
            AttemptFailure::new("The answer was cut off; raise max_output_tokens", Recovery::AllowLongerAnswer)
        }
        Stop::PromptTooLong => {
            AttemptFailure::new("The prompt was too long; lower max_input_tokens", Recovery::ShortenPrompt(shorter))
        }
        Stop::Refused(why) => {
            AttemptFailure::new(format!("The model refused: {}", one_line(why, 200)), Recovery::GiveUp)
        }
        Stop::Other(why) => {
            AttemptFailure::new(format!("The answer ended in {}", one_line(why, 50)), Recovery::NameTheErrors)
        }
    })
}

/// Ollama keeps the end of a prompt that overflows, half a context and a few tokens, and answers as if it had read all.
fn was_cut(estimated: u32, read: u32) -> bool {
    if read < SHORTEST_CUT {
        return false;
    }
    // An estimate can be half again too high, so a count near it needs this second sign.
    let is_half_a_context = (read - 3..=read.saturating_add(1)).any(u32::is_power_of_two);
    read < estimated / 2 || is_half_a_context && read < estimated / 10 * 7
}

/// A request that may have arrived may have been billed.
fn usage(reply: &Result<Completion, Failure>, prompt: &Prompt) -> Usage {
    let estimate = |answer| Usage { input_tokens: prompt.tokens(), output_tokens: tokens_in(answer) };
    match reply {
        Ok(completion) => completion.usage.unwrap_or_else(|| estimate(&completion.text)),
        Err(failure) if failure.arrival == Arrival::Unknown => estimate(""),
        Err(_) => Usage::default(),
    }
}
