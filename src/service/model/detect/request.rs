//! One request of the race prompt: some crossings, two controls, and the checks of its answer.

use serde::Deserialize;
use serde_json::{Value, json};

use super::checks;
use super::controls::{self, Control};
use crate::analysis::report::{Claim, Judgement, Question};
use crate::service::model::evidence::TokenBudget;
use crate::service::model::grounding::KnownFacts;
use crate::service::model::prompt::Purpose;
use crate::service::model::run::Task;
use crate::service::model::schema::{self, Faults, none_of};

/// Above what any two controls take.
pub(super) const CONTROL_TOKENS: u32 = 800;

pub(super) struct Request<'a> {
    /// What is known of the system.
    pub context: &'a Value,
    /// With none, only the controls are asked.
    pub questions: Vec<&'a Question>,
}

/// One crossing of the prompt.
pub(super) enum Shown {
    /// By its place in the request.
    Question(usize, KnownFacts),
    Control(Control),
}

pub(super) enum Reply {
    /// For as many of the questions as fitted in the prompt.
    Judgements(Vec<Judgement>),
    /// Asking again would only give it another guess.
    FailedControls,
}

#[derive(Deserialize)]
struct Answer {
    crossings: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    id: String,
    verdict: Verdict,
    findings: Vec<Claim>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Race,
    Harmless,
    Unsure,
}

fn id(place: usize) -> String {
    format!("x{}", place + 1)
}

impl Task for Request<'_> {
    const PURPOSE: Purpose = Purpose::Detect;
    const ATTEMPTS: usize = 2;
    const DEADLINE_PER_ATTEMPT: bool = true;
    const DEADLINES: u32 = super::DEADLINES;
    type Shown = Vec<Shown>;
    type Answer = Reply;

    fn select(&self, tokens: u32, instructions: &str) -> Option<(Value, Vec<Shown>)> {
        let mut budget = TokenBudget(tokens.checked_sub(CONTROL_TOKENS)?);
        let mut evidence = budget.admit(self.context.clone())?;
        let mut calls: Vec<Value> = self.questions.iter().map_while(|it| budget.admit(it.shown())).collect();
        if calls.is_empty() && !self.questions.is_empty() {
            return None;
        }
        let question = |(place, calls): (usize, &Value)| {
            let facts = KnownFacts::new(&json!([self.context, calls]), instructions);
            Shown::Question(place, facts.with_names(self.questions[place].names()))
        };
        let mut shown: Vec<Shown> = calls.iter().enumerate().map(question).collect();

        let like = self.questions.first().and_then(|question| question.calls.first());
        for control in controls::pair(&json!(calls).to_string(), like) {
            let place = control.place % (shown.len() + 1);
            calls.insert(place, json!(control.calls));
            shown.insert(place, Shown::Control(control));
        }
        let crossing = |(place, calls)| json!({ "id": id(place), "calls": calls });
        evidence["crossings"] = calls.into_iter().enumerate().map(crossing).collect();
        Some((evidence, shown))
    }

    fn check(&self, text: &str, shown: &Vec<Shown>) -> Result<Reply, Faults> {
        let Answer { crossings } = schema::DETECT.read(text)?;
        let is_unknown = |entry: &&Entry| (0..shown.len()).all(|place| id(place) != entry.id);
        let unknown = crossings.iter().filter(is_unknown).map(|entry| format!("There is no crossing {:?}", entry.id));
        let (mut faults, mut judgements) = (Vec::from_iter(unknown), Vec::new());
        for (place, shown) in shown.iter().enumerate() {
            let id = id(place);
            let entries = Vec::from_iter(crossings.iter().filter(|entry| entry.id == id));
            let [entry] = entries[..] else {
                faults.push(format!("Crossing {id} must be judged once, not {} times", entries.len()));
                continue;
            };
            match shown {
                Shown::Control(control) if control.is_judged_rightly(&entry.judgement()) => {}
                Shown::Control(_) => return Ok(Reply::FailedControls),
                Shown::Question(place, facts) => {
                    let own = entry.faults(self.questions[*place], facts);
                    faults.extend(own.into_iter().map(|fault| format!("In {id}, {fault}")));
                    judgements.push(entry.judgement());
                }
            }
        }
        none_of(faults)?;
        Ok(Reply::Judgements(judgements))
    }
}

impl Entry {
    fn judgement(&self) -> Judgement {
        match self.verdict {
            Verdict::Race => Judgement::Race(self.findings.clone()),
            Verdict::Harmless => Judgement::Harmless,
            Verdict::Unsure => Judgement::Unsure,
        }
    }

    fn faults(&self, question: &Question, facts: &KnownFacts) -> Faults {
        if self.findings.is_empty() == (self.verdict == Verdict::Race) {
            return vec!["a race needs a finding, and any other verdict none".to_owned()];
        }
        self.findings.iter().flat_map(|claim| checks::faults(claim, question, facts)).collect()
    }
}
