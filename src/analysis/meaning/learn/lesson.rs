//! What most of a pair's trials show. In a small history, one clear trial with none against it is enough.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::dependence::depends;
use super::pairs::{Group, Pair};
use super::step::{Role, Step};
use super::trial::{CLEAR, Change, Miss, Trial, Vote, namesake, trials, values};
use crate::analysis::meaning::compare::{are_equal, is_derived};
use crate::analysis::meaning::{Outcome, is_generated};
use crate::analysis::trace::Name;

/// Fewer trials than this may be one stale cache, and say nothing of the tool.
pub(super) const SEVERAL: usize = 3;

pub(super) struct Lesson<'s> {
    pub(super) pair: &'s Pair,
    /// One call of each, for what all their calls have in common.
    pub(super) read: &'s Step<'s>,
    pub(super) write: &'s Step<'s>,
    pub(super) effect: Learned<'s>,
    /// 0 if the writes only look as if they were made from the reads.
    pub(super) read_backs: usize,
    /// `None` unless another session read.
    pub(super) is_shared: Option<bool>,
    pub(super) depends_on_check: Option<bool>,
    /// The argument that presents a version.
    pub(super) version: Option<&'s str>,
    /// What only the results of writes that came to nothing have, as a regular expression.
    pub(super) refusal: Option<String>,
}

pub(super) enum Learned<'s> {
    /// Each argument with the field that it sets.
    Replaces(Vec<(&'s str, &'s str)>),
    Other(Vote<'s>),
    /// The reader has the field that the writer names, and does not show what was written.
    Contradicted,
}

pub(super) fn of<'s>(group: &'s Group, chains: &[Vec<&'s Step<'s>>]) -> Vec<Lesson<'s>> {
    group.0.iter().filter_map(|pair| of_pair(pair, chains)).collect()
}

fn of_pair<'s>(pair: &'s Pair, chains: &[Vec<&'s Step<'s>>]) -> Option<Lesson<'s>> {
    let example = |operation: &Name| {
        chains.iter().flatten().copied().find(|step| step.operation == *operation && step.outcome == Outcome::Ok)
    };
    let (read, write) = (example(&pair.reader)?, example(&pair.writer).filter(|write| write.role != Role::Fixed)?);
    // A change may echo its record too, but is seldom made again and again.
    let is_repeated = |chain: &&Vec<&Step>| {
        chain.iter().filter(|step| step.operation == pair.reader && step.outcome == Outcome::Ok).count() > 1
    };
    if read.is_guessed_change && chains.iter().filter(is_repeated).count() < SEVERAL {
        return None;
    }
    let (echoes, mut all): (Vec<Trial>, Vec<Trial>) =
        chains.iter().flat_map(|chain| trials(pair, chain)).partition(|trial| trial.is_echo);
    let refusal = refusal(&all);
    all.retain(|trial| refusal.as_ref().is_none_or(|mark| !marks(trial.write).contains(mark)));
    let trials = if all.iter().all(|trial| trial.votes.is_empty() && trial.misses.is_empty()) || all.is_empty() {
        echoes
    } else {
        all
    };

    let accepted = accepted(&trials);
    let sets = accepted
        .iter()
        .filter_map(|vote| if let Change::Sets { field } = vote.change { Some((vote.argument?, field)) } else { None });
    let other = accepted
        .iter()
        .filter(|vote| vote.change != Change::Presents)
        .min_by_key(|vote| (vote.argument.is_none(), vote.change));
    let backs = |trial: &&Trial| trial.votes.iter().any(|(vote, _)| accepted.contains(vote));
    let lesson = |effect| Lesson {
        pair,
        read,
        write,
        effect,
        read_backs: trials.iter().filter(backs).count(),
        is_shared: trials.iter().filter(backs).any(|trial| trial.is_across).then_some(true),
        depends_on_check: None,
        version: accepted.iter().find(|vote| vote.change == Change::Presents).and_then(|vote| vote.argument),
        refusal: refusal.as_deref().map(regex::escape),
    };
    if let Some((argument, field, older)) = private_value(&trials) {
        return Some(Lesson {
            read_backs: older,
            is_shared: Some(false),
            ..lesson(Learned::Replaces(vec![(argument, field)]))
        });
    }
    let (effect, is_one_act) = match other {
        Some(Vote { change: Change::Sets { .. }, .. }) => {
            let sets: Vec<_> = sets.collect();
            let is_one_act = sets.iter().any(|(argument, _)| is_constant(argument, &trials));
            (Learned::Replaces(sets), is_one_act)
        }
        Some(vote) => (Learned::Other(*vote), vote.argument.is_none()),
        None if read.is_guessed_change => return None,
        None if is_contradicted(&trials) => return Some(lesson(Learned::Contradicted)),
        None => return Some(lesson(Learned::Replaces(resembling(pair, chains)?))),
    };
    Some(Lesson { depends_on_check: is_one_act.then(|| depends(pair, chains)).flatten(), ..lesson(effect) })
}

/// For each argument, and for the call as a whole, the change that outweighs its misses and every other sort.
fn accepted<'s>(trials: &[Trial<'s>]) -> Vec<Vote<'s>> {
    let mut weights = BTreeMap::<Vote, usize>::new();
    trials
        .iter()
        .flat_map(|trial| &trial.votes)
        .for_each(|(vote, weight)| *weights.entry(*vote).or_default() += weight);
    let weights = Vec::from_iter(weights);
    let best = |own: &[(Vote<'s>, usize)]| {
        let is_namesake = |vote: &Vote| matches!(vote.change, Change::Sets { field } if super::step::last_name(field) == vote.argument.and_then(super::step::last_name));
        let &(vote, weight) = own.iter().rev().max_by_key(|(vote, weight)| (*weight, is_namesake(vote)))?;
        // Whatever else a call does, it also moves the record's version or its time of change.
        let is_rival = |other: &Vote| {
            std::mem::discriminant(&other.change) != std::mem::discriminant(&vote.change) && vote.argument.is_some()
        };
        let rival = own.iter().filter(|(other, _)| is_rival(other)).map(|(_, weight)| *weight).max().unwrap_or(0);
        let misses =
            trials.iter().flat_map(|trial| &trial.misses).filter(|miss| miss.argument == vote.argument).count();
        (weight >= CLEAR && weight > rival && weight > CLEAR * misses).then_some(vote)
    };
    weights.chunk_by(|a, b| a.0.argument == b.0.argument).filter_map(best).collect()
}

/// What tells the results of a tool's writes apart, whatever their keys and values: `"ok":false`, or the first words.
fn marks(write: &Step) -> BTreeSet<String> {
    let mark = |(path, value): (&str, &Value)| {
        let is_given =
            |text: &str| write.args.iter().any(|(_, given)| given.as_str().is_some_and(|given| text.contains(given)));
        let wording = value
            .as_str()
            .map(|text| text.split(|c: char| c.is_ascii_digit() || "\"\\\n".contains(c)).next().unwrap_or_default());
        let wording = wording
            .map(|text| Vec::from_iter(text.split(' ').take(3).take_while(|word| !is_given(word))).join(" "))
            .filter(|text| text.len() > 1);
        match (super::step::last_name(path), value) {
            (Some(name), Value::Bool(flag)) => Some(format!("\"{name}\":{flag}")),
            (Some(name), _) => Some(format!("\"{name}\":\"{}", wording?)),
            (None, _) => wording,
        }
    };
    write.result.iter().filter_map(mark).collect()
}

/// A mark of writes that the next read lacks, and of hardly any that it shows. Two agents may write one value.
fn refusal(trials: &[Trial]) -> Option<String> {
    let is_shown = |trial: &&Trial| trial.votes.iter().any(|(_, weight)| *weight == CLEAR);
    let count = |trials: &mut dyn Iterator<Item = &Trial>| {
        let mut counts = BTreeMap::<String, usize>::new();
        trials.flat_map(|trial| marks(trial.write)).for_each(|mark| *counts.entry(mark).or_default() += 1);
        counts
    };
    let worked = || trials.iter().filter(is_shown).filter(|trial| !trial.has_twin);
    let shown = count(&mut worked());
    let lacked = count(
        &mut trials.iter().filter(|trial| !trial.misses.is_empty() && !is_shown(trial) && !trial.write.is_statement),
    );
    let times_shown =
        |mark: &str| shown.iter().filter(|(own, _)| own.contains(mark)).map(|(_, count)| count).sum::<usize>();
    let telling = lacked.into_iter().filter(|(mark, count)| worked().count().min(*count) > 2 * times_shown(mark));
    Some(telling.max_by_key(|(mark, count)| (*count, mark.ends_with(":false")))?.0)
}

/// The argument and the field, where reads show some earlier write and seldom the latest. With how many did.
fn private_value<'s>(trials: &[Trial<'s>]) -> Option<(&'s str, &'s str, usize)> {
    let misses = || trials.iter().filter(|trial| trial.is_across).flat_map(|trial| &trial.misses);
    let mut older = BTreeMap::<_, usize>::new();
    misses().filter_map(|miss| miss.argument.zip(miss.shows_older)).for_each(|key| *older.entry(key).or_default() += 1);
    let ((argument, field), older) = older.into_iter().max_by_key(|(_, count)| *count)?;
    let missed = misses().filter(|miss| miss.argument == Some(argument)).count();
    let shown = trials
        .iter()
        .filter(|trial| trial.is_across && trial.votes.iter().any(|(vote, _)| vote.argument == Some(argument)))
        .count();
    (older >= SEVERAL && 4 * older >= missed && missed > SEVERAL * shown).then_some((argument, field, older))
}

fn is_contradicted(trials: &[Trial]) -> bool {
    let count = |holds: fn(&Miss) -> bool| trials.iter().filter(|trial| trial.misses.iter().any(holds)).count();
    let shown = trials.iter().filter(|trial| trial.votes.iter().any(|(vote, _)| vote.argument.is_some())).count();
    count(|miss| miss.namesake_stayed == Some(true)) > shown
        || count(|miss| miss.namesake_stayed.is_some()) >= SEVERAL + 2 * shown
}

/// Whether it is the same in most calls, as the state that a claim moves a task to is.
fn is_constant(argument: &str, trials: &[Trial]) -> bool {
    let given: BTreeSet<String> =
        trials.iter().filter_map(|trial| trial.write.args.get(argument)).map(Value::to_string).collect();
    SEVERAL * given.len() <= trials.len()
}

/// A text or a list keeps enough of itself to be known under another name. A number does not.
fn is_grown_from(seen: &Value, written: &Value) -> bool {
    const MIN_TELLING_BYTES: usize = 12;
    (seen.is_array() || seen.as_str().is_some_and(|text| text.len() >= MIN_TELLING_BYTES && !is_generated(text)))
        && !written.is_number()
        && is_derived(seen, written)
}

/// With no read-back: the fields that every writer had just read, and plainly worked from.
fn resembling<'s>(pair: &'s Pair, chains: &[Vec<&'s Step<'s>>]) -> Option<Vec<(&'s str, &'s str)>> {
    const NEAR: usize = 16;
    let mut derived = BTreeMap::<_, bool>::new();
    for chain in chains {
        for (place, write) in chain.iter().enumerate().filter(|(_, step)| step.operation == pair.writer) {
            let Some(read) = chain[..place]
                .iter()
                .rev()
                .take(NEAR)
                .find(|read| read.operation == pair.reader && read.call.actor == write.call.actor)
            else {
                continue;
            };
            let is_copied = |(argument, given): &(&str, &Value)| {
                namesake(read, argument).is_some_and(|(_, seen)| are_equal(seen, given))
            };
            // It hands back the record that it read, with a field or two changed.
            let is_written_back = values(pair, write).all(|(argument, _)| namesake(read, argument).is_some())
                && values(pair, write).any(|value| is_copied(&value))
                && !values(pair, write).all(|value| is_copied(&value))
                && values(pair, write).count() > 2;
            for (argument, given) in values(pair, write) {
                let source = namesake(read, argument)
                    .or_else(|| read.result.iter().find(|(_, seen)| is_grown_from(seen, given)));
                let Some((field, seen)) = source.filter(|(_, seen)| is_written_back || !are_equal(seen, given)) else {
                    continue;
                };
                *derived.entry((argument, field)).or_insert(true) &= is_written_back || is_derived(seen, given);
            }
        }
    }
    Some(Vec::from_iter(derived.into_iter().filter(|(_, always)| *always).map(|(sets, _)| sets)))
        .filter(|sets| !sets.is_empty() && !pair.keys.is_empty())
}
