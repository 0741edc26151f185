//! Which questions are asked next, and in which requests.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::report::{Judgement, Question};
use crate::service::model::Settings;
use crate::service::model::prompt::{tokens_in, without_tags};

const REQUESTS_AT_ONCE: usize = 3;
const ASKED_OF_EACH_SHAPE: usize = 2;
/// What an answer takes for a crossing that has a finding.
const OUTPUT_TOKENS_PER_CROSSING: u32 = 450;
const MAX_QUESTIONS_IN_REQUEST: u32 = 16;

/// How pressing a question is. One that has none of these is not asked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// The incident names it, or it is among the first of its shape.
    First,
    LikeAHarmedOne,
    /// Only an answer can close it.
    Open,
}

/// A run's questions, and how far it has got with them. They are known by their places.
pub(super) struct Plan<'a> {
    questions: &'a [Question],
    pub judgements: Vec<Option<Judgement>>,
    pub given_up: BTreeSet<usize>,
    pub tokens_left: u64,
    /// What a prompt takes before its first question.
    overhead: u32,
    settings: &'a Settings,
}

impl<'a> Plan<'a> {
    pub fn new(questions: &'a [Question], overhead: u32, settings: &'a Settings) -> Self {
        let (judgements, tokens_left) = (vec![None; questions.len()], settings.max_detect_tokens.get().into());
        Self { questions, judgements, given_up: BTreeSet::new(), tokens_left, overhead, settings }
    }

    /// The most pressing of the questions that are still to be asked.
    pub fn waiting(&self) -> Vec<usize> {
        let answered = self.questions.iter().zip(&self.judgements);
        let harmed = answered.filter(|(_, judgement)| matches!(judgement, Some(Judgement::Race(_))));
        let harmed: BTreeSet<&str> = harmed.map(|(question, _)| question.shape.as_str()).collect();
        let (mut seen, mut by_priority) = (BTreeMap::<&str, usize>::new(), BTreeMap::<Priority, Vec<usize>>::new());
        for (place, question) in self.questions.iter().enumerate() {
            let of_its_shape = seen.entry(&question.shape).or_default();
            *of_its_shape += 1;
            let priority = if question.is_named || *of_its_shape <= ASKED_OF_EACH_SHAPE {
                Priority::First
            } else if harmed.contains(question.shape.as_str()) {
                Priority::LikeAHarmedOne
            } else if question.is_open {
                Priority::Open
            } else {
                continue;
            };
            if self.judgements[place].is_none() && !self.given_up.contains(&place) && self.fits(question) {
                by_priority.entry(priority).or_default().push(place);
            }
        }
        by_priority.into_values().next().unwrap_or_default()
    }

    pub fn fits(&self, question: &Question) -> bool {
        self.overhead.saturating_add(tokens(question)) <= self.settings.max_input_tokens.get()
    }

    /// The next requests, which run side by side. The budget has room for each with the longest answer that it may get.
    pub fn next_requests(&self) -> Vec<Vec<usize>> {
        let Settings { max_input_tokens, max_output_tokens, .. } = self.settings;
        let most = (max_output_tokens.get() / OUTPUT_TOKENS_PER_CROSSING).clamp(1, MAX_QUESTIONS_IN_REQUEST) as usize;
        let (mut waiting, mut unreserved) = (self.waiting().into_iter().peekable(), self.tokens_left);
        let mut requests = Vec::new();
        while requests.len() < REQUESTS_AT_ONCE {
            let room = unreserved.saturating_sub(max_output_tokens.get().into()).min(max_input_tokens.get().into());
            let (mut request, mut size) = (Vec::new(), u64::from(self.overhead));
            while let Some(&next) = waiting.peek().filter(|_| request.len() < most) {
                let grown = size + u64::from(tokens(&self.questions[next]));
                if grown > room {
                    break;
                }
                size = grown;
                request.extend(waiting.next());
            }
            if request.is_empty() {
                break;
            }
            unreserved -= size + u64::from(max_output_tokens.get());
            requests.push(request);
        }
        requests
    }
}

/// With the few that wrap it in the prompt.
fn tokens(question: &Question) -> u32 {
    tokens_in(&without_tags(&question.shown().to_string())).saturating_add(10)
}
