//! Accounts for every crossing: the rules settled it, guessed at it, or left it open for a model to read.

mod answers;
mod long_values;
mod question;
mod questions;

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::answers::{Claim, Judgement, ModelJudgements, Quote};
pub(crate) use self::question::{Question, ShownCall};
pub(crate) use self::questions::QuestionLimits;
use super::{CrossingCounts, Gap, GapKind, Kind, Options, Severity};
use crate::analysis::crossing::Crossing;
use crate::analysis::detect::{Detection, count};
use crate::analysis::meaning::{CallMeaning, Op};
use crate::analysis::redact::{HistoryMask, Mask, Unmasked};
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{History, ToolCall};

const MAX_EXAMPLES: usize = 5;
const MAX_TOOLS_NAMED: usize = 6;
const MAX_NAME_CHARS: usize = 80;

/// How far the rules got with a crossing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Standing {
    /// A call in it is not understood.
    Open,
    /// It was judged on a guess at what its tools do.
    Guessed,
    Settled,
}

/// A crossing, and what the rules made of it.
struct Assessed<'a> {
    crossing: &'a Crossing,
    standing: Standing,
    is_reported: bool,
}

/// What the rules left for a model, redacted. It needs no history, so it can wait in a queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PendingQuestions {
    /// The most pressing first.
    pub(crate) questions: Vec<Question>,
    /// The crossings that the questions cover, and a few more that are open.
    listed: Vec<Listed>,
}

/// What a gap says of a crossing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Listed {
    standing: Standing,
    tools: BTreeSet<String>,
    record: Option<String>,
}

/// All that an analysis knows when it comes to account for its crossings.
#[derive(Clone, Copy)]
pub(crate) struct CrossingContext<'a> {
    pub(crate) history: &'a History,
    pub(crate) meanings: &'a [CallMeaning],
    pub(crate) mask: Option<&'a HistoryMask>,
    pub(crate) options: &'a Options,
}

impl CrossingContext<'_> {
    pub(crate) fn of(self, crossings: &[Crossing], detections: &[Detection]) -> (CrossingCounts, PendingQuestions) {
        let reported = reported_calls(detections);
        let assessed: Vec<Assessed> = crossings.iter().map(|crossing| self.assess(crossing, &reported)).collect();
        let mut counts = CrossingCounts::default();
        assessed.iter().for_each(|it| *counts.of(it.standing) += 1);

        let mut questions = self.options.question_limits.map_or_else(Vec::new, |limits| self.ask(&assessed, limits));
        let covered: BTreeSet<usize> = questions.iter().flat_map(|question| &question.covers).copied().collect();
        let is_left_open = |place: &usize| assessed[*place].standing == Standing::Open && !covered.contains(place);
        let left_open = (0..assessed.len()).filter(is_left_open).take(MAX_EXAMPLES);
        let places: Vec<usize> = covered.iter().copied().chain(left_open).collect();
        for place in questions.iter_mut().flat_map(|question| &mut question.covers) {
            *place = places[..covered.len()].partition_point(|other| other < place);
        }
        let listed = places.iter().map(|&place| self.list(&assessed[place])).collect();
        (counts, PendingQuestions { questions, listed })
    }

    fn assess<'c>(self, crossing: &'c Crossing, reported: &HashMap<usize, bool>) -> Assessed<'c> {
        let in_findings: Vec<bool> = crossing.core.iter().filter_map(|call| reported.get(call).copied()).collect();
        let is_reported = in_findings.len() > 1;
        let meanings = || crossing.core.iter().map(|&call| &self.meanings[call]);
        let is_guess = if is_reported {
            in_findings.contains(&true)
        } else {
            meanings().any(CallMeaning::is_guess) || self.may_clash_elsewhere(crossing)
        };
        let is_accounted_for = |call: &usize| {
            let meaning = &self.meanings[*call];
            meaning.is_understood() && !(meaning.is_vague_edit && self.has_two_authors(crossing))
                || reported.contains_key(call)
        };
        let standing = if !crossing.core.iter().all(is_accounted_for) {
            Standing::Open
        } else if is_guess {
            Standing::Guessed
        } else {
            Standing::Settled
        };
        Assessed { crossing, standing, is_reported }
    }

    /// Two actors' acts can clash, through a list or another record, in ways that only its meaning shows.
    fn may_clash_elsewhere(self, crossing: &Crossing) -> bool {
        let ops = || crossing.core.iter().map(|&call| self.meanings[call].op);
        let first_change = ops().find(|op| op.mutates());
        self.has_two_authors(crossing) && ops().any(|op| op == Op::List || op.mutates() && Some(op) != first_change)
    }

    fn has_two_authors(self, crossing: &Crossing) -> bool {
        let changes = crossing.core.iter().filter(|&&call| self.meanings[call].op.mutates());
        let mut authors = changes.map(|&call| self.history.calls[call].actor);
        authors.next().is_some_and(|first| authors.any(|author| author != first))
    }

    fn calls(&self, places: &[usize]) -> Vec<&ToolCall> {
        places.iter().map(|&place| &self.history.calls[place]).collect()
    }

    fn mask_around(self, calls: &[&ToolCall]) -> Box<dyn Mask> {
        match self.mask {
            Some(mask) => Box::new(mask.around(calls)),
            None => Box::new(Unmasked),
        }
    }

    fn list(self, &Assessed { crossing, standing, .. }: &Assessed) -> Listed {
        let calls = self.calls(&crossing.core);
        let tools = calls.iter().map(|call| one_line(&call.tool, MAX_NAME_CHARS)).collect();
        Listed { standing, tools, record: self.record(crossing).map(|record| record.name()) }
    }
}

/// The calls of the findings that tell of a race, each with whether its finding rests on a guess.
fn reported_calls(detections: &[Detection]) -> HashMap<usize, bool> {
    let races = detections.iter().filter(|it| it.severity() >= Severity::Medium && it.kind() != Kind::WriteWithoutRead);
    races.flat_map(|race| race.accesses().map(|access| (access.index, race.rests_on_a_guess()))).collect()
}

impl CrossingCounts {
    fn of(&mut self, standing: Standing) -> &mut usize {
        match standing {
            Standing::Open => &mut self.open,
            Standing::Guessed => &mut self.guessed,
            Standing::Settled => &mut self.settled,
        }
    }
}

impl PendingQuestions {
    /// The gap for `open` crossings, if there are any. `why` is what kept a model from closing them.
    pub(super) fn gap(&self, open: usize, why: Option<&str>) -> Option<Gap> {
        let listed = || self.listed.iter().filter(|listed| listed.standing == Standing::Open);
        let tools: BTreeSet<&str> = listed().flat_map(|listed| &listed.tools).map(String::as_str).collect();
        let more = if tools.len() > MAX_TOOLS_NAMED { " and others" } else { "" };
        let tools = Vec::from_iter(tools.into_iter().take(MAX_TOOLS_NAMED)).join(", ");
        let mut cause = format!(
            "Calls crossed in {}, and the rules do not know what they all do: {tools}{more}.",
            count(open, "place")
        );
        cause.extend(why.iter().flat_map(|why| [" ", why]));
        let fix = "Describe those tools in a manifest; `racemark manifest infer` writes a draft.";
        let fix = match (why, self.questions.is_empty()) {
            (None, true) => format!("{fix} Or configure a model, which reads such calls."),
            (None, false) => format!("{fix} A model has been asked to read them, and what it finds will follow."),
            (Some(_), _) => fix.to_owned(),
        };
        let mut examples: Vec<String> = listed().filter_map(|listed| listed.record.clone()).collect();
        examples.dedup();
        examples.truncate(MAX_EXAMPLES);
        (open > 0).then(|| Gap { count: open, examples, ..Gap::new(GapKind::OpenCrossing, cause, fix) })
    }
}
