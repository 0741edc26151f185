//! Which two operations meet on a key: an argument of each takes the same values.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::Value;

use super::step::Step;
use crate::analysis::meaning::CanonicalValue;
use crate::analysis::trace::Name;

/// How many of the steps before it, on a value or by its actor, each is compared with.
const NEIGHBOURS: usize = 3;
const MAX_KEY_BYTES: usize = 256;

/// An operation that may read, and one that may write what it reads.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pair {
    pub(super) reader: Name,
    pub(super) writer: Name,
    /// The reader's argument, and the writer's that goes with it.
    pub(super) keys: Vec<(String, String)>,
}

/// The pairs that share a reader and its keys.
pub(super) struct Group(pub(super) Vec<Pair>);

type Votes<'s> = BTreeMap<Vec<(&'s str, &'s str)>, usize>;

pub(super) fn find(steps: &[Step]) -> Vec<Group> {
    let mut by_actor = HashMap::<_, Vec<&Step>>::default();
    let mut by_value = HashMap::<_, Vec<&Step>>::default();
    for step in steps {
        by_actor.entry(step.call.actor).or_default().push(step);
        step.args
            .iter()
            .filter_map(|(_, value)| key(value))
            .for_each(|key| by_value.entry(key).or_default().push(step));
    }
    // An agent's own calls say best which arguments go together. Others' may share only a tenant.
    let mut votes = vote(by_value.values(), false);
    votes.extend(vote(by_actor.values(), true));

    let mut groups = BTreeMap::<_, Vec<Pair>>::new();
    for ((reader, writer), votes) in votes {
        let most = votes.values().copied().max().unwrap_or(0);
        let Some((keys, _)) =
            votes.into_iter().filter(|(_, count)| 4 * count >= most).max_by_key(|(keys, count)| (keys.len(), *count))
        else {
            continue;
        };
        let own_keys: Vec<&str> = keys.iter().map(|(own, _)| *own).collect();
        let keys = keys.into_iter().map(|(own, other)| (own.to_owned(), other.to_owned())).collect();
        groups.entry((reader, own_keys)).or_default().push(Pair {
            reader: reader.clone(),
            writer: writer.clone(),
            keys,
        });
    }
    groups.into_values().map(Group).collect()
}

fn vote<'m, 's: 'm>(
    sequences: impl Iterator<Item = &'m Vec<&'s Step<'s>>>,
    is_one_actor: bool,
) -> BTreeMap<(&'s Name, &'s Name), Votes<'s>> {
    let mut votes = BTreeMap::<_, Votes>::new();
    for steps in sequences {
        let near = (0..steps.len()).flat_map(|place| {
            steps[place.saturating_sub(NEIGHBOURS)..place].iter().map(move |&other| (other, steps[place]))
        });
        for (reader, writer) in near.flat_map(|(a, b)| [(a, b), (b, a)]) {
            if !reader.may_read() || !writer.may_write() || reader.operation == writer.operation {
                continue;
            }
            let keys = shared_keys(reader, writer);
            // A read with no arguments is about whatever its service has only one of.
            if !keys.is_empty() || is_one_actor && reader.args.0.is_empty() {
                *votes.entry((&reader.operation, &writer.operation)).or_default().entry(keys).or_default() += 1;
            }
        }
    }
    votes
}

fn shared_keys<'s>(reader: &'s Step, writer: &'s Step) -> Vec<(&'s str, &'s str)> {
    let partner = |(path, value): (&'s str, &'s Value)| {
        let own = key(value)?;
        let equal = writer.args.iter().filter(|(_, other)| key(other).as_ref() == Some(&own));
        Some((path, equal.min_by_key(|(other, _)| *other != path)?.0))
    };
    let mut keys: Vec<_> = reader.args.iter().filter_map(partner).collect();
    keys.sort_unstable();
    keys
}

pub(super) fn key(value: &Value) -> Option<CanonicalValue> {
    (value.is_number() || value.as_str().is_some_and(|text| (1..=MAX_KEY_BYTES).contains(&text.len())))
        .then(|| value.into())
}

impl Group {
    pub(super) fn reader(&self) -> &Name {
        &self.0[0].reader
    }

    /// For each key, the steps on it in order.
    pub(super) fn chains<'s, 'h>(&self, steps: &'s [Step<'h>]) -> Vec<Vec<&'s Step<'h>>> {
        let mut paths: HashMap<&str, Vec<&str>> =
            self.0.iter().map(|pair| (&*pair.writer, pair.keys.iter().map(|(_, own)| &**own).collect())).collect();
        paths.insert(self.reader(), self.0[0].keys.iter().map(|(own, _)| &**own).collect());
        let mut chains = BTreeMap::<_, Vec<&Step>>::new();
        for step in steps {
            let keys = paths
                .get(&*step.operation)
                .and_then(|paths| paths.iter().map(|path| key(step.args.get(path)?)).collect::<Option<Vec<_>>>());
            let place = (&step.call.origin.environment, step.call.untimed.then_some(&step.call.session));
            keys.into_iter().for_each(|keys| chains.entry((keys, place)).or_default().push(step));
        }
        chains.into_values().collect()
    }
}
