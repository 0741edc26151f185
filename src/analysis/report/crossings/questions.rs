//! Chooses what a model is asked, and in which order.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::{Assessed, CrossingContext, Question, Standing};
use crate::analysis::crossing::{Change, Crossing};
use crate::analysis::detect::digest;
use crate::analysis::report::Relevance;
use crate::analysis::trace::text::has_name;
use crate::analysis::trace::{Time, ToolCall};

/// More calls than this never fit one prompt.
const MAX_NAMED_CALLS: usize = 150;
/// Long pile-ups are all of one shape from here on.
const MAX_CALLS_IN_SHAPE: usize = 5;

/// How much may be prepared for a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QuestionLimits {
    /// Of one question.
    pub(crate) bytes: usize,
    pub(crate) total_bytes: usize,
}

impl CrossingContext<'_> {
    /// What is named comes first, whole if it fits. Then come the other crossings, a shape at a time.
    pub(super) fn ask(self, assessed: &[Assessed], limits: QuestionLimits) -> Vec<Question> {
        let is_named = |crossing: &Crossing| self.calls(&crossing.core).into_iter().any(|call| self.is_named(call));
        let named: Vec<bool> = assessed.iter().map(|it| is_named(it.crossing)).collect();
        let whole = self.whole(assessed, &named, limits.bytes);

        let is_covered = |place: &usize| whole.as_ref().is_some_and(|whole| whole.covers.binary_search(place).is_ok());
        let is_unsettled =
            |it: &Assessed| it.standing == Standing::Open || it.standing == Standing::Guessed && !it.is_reported;
        let wanted = (0..assessed.len()).filter(|&place| named[place] || is_unsettled(&assessed[place]));
        let mut ranked = self.rank(assessed, wanted.filter(|place| !is_covered(place)));
        ranked.sort_by_key(|(place, _)| !named[*place]);

        let mut room = limits.total_bytes;
        let mut questions = Vec::from_iter(whole);
        for (place, shape) in ranked {
            let crossing = assessed[place].crossing;
            let is_linked = named[place] || self.options.scope.links_everything();
            let question = Question {
                shape,
                is_named: named[place],
                is_open: assessed[place].standing == Standing::Open,
                time: self.calls(&crossing.core).last().and_then(|call| call.start).map(Time::to_utc),
                calls: self.show(&crossing.calls, limits.bytes / 2),
                relevance: if is_linked { Relevance::Linked } else { Relevance::Background },
                record: self.record(crossing),
                covers: vec![place],
            };
            let Some(left) = room.checked_sub(question.bytes()) else { break };
            room = left;
            questions.push(question);
        }
        questions
    }

    fn is_named(self, call: &ToolCall) -> bool {
        let scope = &self.options.scope;
        let in_either_form = |text: &str, holds: &dyn Fn(&str) -> bool| {
            let redactor = self.options.redactor.as_ref().filter(|_| scope.names_pseudonyms());
            holds(text) || redactor.is_some_and(|redactor| holds(&redactor.text(text)))
        };
        let mut keys = scope.named_keys();
        scope.named_traces.iter().any(|id| **id == *call.trace_id)
            || in_either_form(&call.session, &|session| scope.named_sessions.iter().any(|id| id == session))
            || keys.any(|key| in_either_form(call.args.json(), &|args| has_name(args, key)))
    }

    /// The named calls with all that cross them, or all of a file, if that fits in one prompt.
    fn whole(self, assessed: &[Assessed], named: &[bool], bytes: usize) -> Option<Question> {
        let is_file = self.options.scope.sources.is_empty() && self.options.scope.names_nothing();
        let is_wanted = |&place: &usize| {
            let call = &self.history.calls[place];
            !call.container && (is_file || self.is_named(call))
        };
        let own = (0..self.history.calls.len()).filter(is_wanted).take(MAX_NAMED_CALLS + 1);
        let crossing = assessed.iter().zip(named).filter(|(_, named)| **named).flat_map(|(it, _)| &it.crossing.calls);
        let places: BTreeSet<usize> = own.chain(crossing.copied()).collect();
        let may_change = places.iter().any(|&place| self.meanings[place].role.change.is_possible());
        if !may_change || !(2..=MAX_NAMED_CALLS).contains(&places.len()) {
            return None;
        }
        let is_inside = |place: &usize| assessed[*place].crossing.core.iter().all(|call| places.contains(call));
        let question = Question {
            shape: String::new(),
            is_named: true,
            is_open: false,
            time: None,
            covers: (0..assessed.len()).filter(is_inside).collect(),
            calls: self.show(&Vec::from_iter(places), bytes),
            relevance: Relevance::Linked,
            record: None,
        };
        (question.bytes() <= bytes).then_some(question)
    }

    /// Open before guessed; and within each, every set of tools and then every shape has its turn before any has two.
    fn rank(self, assessed: &[Assessed], places: impl Iterator<Item = usize>) -> Vec<(usize, String)> {
        let mut by_shape = BTreeMap::<(Standing, String), BTreeMap<_, Vec<usize>>>::new();
        for place in places {
            let Assessed { crossing, standing, .. } = assessed[place];
            let (tools, interleaving) = self.shape(crossing);
            let shapes = by_shape.entry((standing, tools)).or_default();
            shapes.entry((self.harmlessness(crossing), interleaving)).or_default().push(place);
        }
        let mut ranked = Vec::new();
        for ((standing, tools), shapes) in &by_shape {
            for (nth_shape, ((harmlessness, interleaving), places)) in shapes.iter().enumerate() {
                let rank = |nth: usize| (nth.max(1), *standing, *harmlessness, nth_shape, nth);
                ranked.extend((0..).zip(places).map(|(nth, &place)| (rank(nth), place, tools, interleaving)));
            }
        }
        ranked.sort_unstable();
        ranked
            .into_iter()
            .map(|(_, place, tools, interleaving)| (place, digest([&**tools, interleaving].into_iter(), 8)))
            .collect()
    }

    /// Its tools, and which actor called which of them in which order.
    fn shape(self, crossing: &Crossing) -> (String, String) {
        let calls = self.calls(&crossing.core);
        let tools = Vec::from_iter(calls.iter().map(|call| template(call)).collect::<BTreeSet<_>>());
        let (mut actors, mut interleaving) = (Vec::new(), String::new());
        for call in calls.iter().take(MAX_CALLS_IN_SHAPE) {
            if !actors.contains(&call.actor) {
                actors.push(call.actor);
            }
            let actor = actors.iter().position(|actor| *actor == call.actor).unwrap_or_default();
            let tool = tools.binary_search(&template(call)).unwrap_or_default();
            write!(interleaving, " {actor}.{tool}{}", if call.error.is_some() { "!" } else { "" }).ok();
        }
        (tools.join(" "), interleaving)
    }

    /// 0 where two actors each come back to the value, or two changes meet. That is where most harm is done.
    fn harmlessness(self, crossing: &Crossing) -> u8 {
        let calls = self.calls(&crossing.core);
        let comes_back = |(nth, call): &(usize, &&ToolCall)| calls[..*nth].iter().any(|it| it.actor == call.actor);
        let returning: BTreeSet<_> = calls.iter().enumerate().filter(comes_back).map(|(_, call)| call.actor).collect();
        let roles = || crossing.core.iter().map(|&call| self.meanings[call].role);
        let changes = roles().filter(|role| role.change == Change::Yes || role.is_in_doubt).count();
        u8::from(returning.len() < 2 && changes < 2)
    }
}

/// A call's tool. One that takes statements or URLs stands for many, which the first words of those tell apart.
fn template(call: &ToolCall) -> String {
    const WORDS: usize = 4;
    let mut template = call.tool.to_string();
    call.args.each_scalar(&mut |_, text| {
        let is_statement = text.contains("://") || text.contains(' ') && text.contains(['=', '(', '{', '|', '>']);
        if is_statement && template.len() == call.tool.len() {
            let words = text.split_once("://").map_or(text, |(_, rest)| rest).split([' ', '/', '\n', '?', '(']);
            let words = words.filter(|word| !word.is_empty() && word.chars().all(|c| c.is_alphabetic() || c == '_'));
            template.extend(words.take(WORDS).flat_map(|word| ["+", word]));
        }
    });
    template
}
