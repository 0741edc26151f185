//! Sorts accesses into one timeline for each resource, so that the rules need not know of hosts or wildcards.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt, HashSet};
use rayon::prelude::*;

use super::basis::{KnownAccesses, cutoffs};
use super::timeline::Timeline;
use super::{Context, MIN_BATCH};
use crate::analysis::meaning::{Access, Effect, Informs, System};
use crate::analysis::trace::{ActorId, Name};

/// Accesses can meet only within one partition.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Partition<'a> {
    environment: Option<&'a Name>,
    /// Set for a local resource.
    host: Option<&'a Name>,
    /// Set for a session without times.
    session: Option<&'a Name>,
    scope: Option<&'a Name>,
}

pub(crate) fn timelines<'a>(context: Context<'a>) -> Vec<Timeline<'a>> {
    let accesses = context.accesses;
    // Where only one environment or host is ever named, a call that names none is taken to be there too.
    let environment = only(accesses.iter().filter_map(|access| access.call.origin.environment.as_ref()));
    let host = only(
        accesses
            .iter()
            .filter(|access| access.resource.system == System::Host)
            .filter_map(|access| access.call.origin.host.as_ref()),
    );
    let partition_of = |Access { call, resource, .. }: &'a Access| Partition {
        environment: call.origin.environment.as_ref().or(environment),
        host: call.origin.host.as_ref().or(host).filter(|_| resource.system == System::Host),
        session: call.untimed.then_some(&call.session),
        scope: resource.scope.as_ref(),
    };

    let mut groups = Vec::<(Partition, Vec<&Access>)>::new();
    let mut partitions = HashMap::default();
    let mut places = HashMap::with_capacity(accesses.len() / 4);
    let mut changes = HashMap::<&str, Vec<&Access>>::default();
    for access in accesses {
        let (partition, resource) = (partition_of(access), &access.resource);
        if access.is_outside_change() {
            changes.entry(&resource.name).or_default().push(access);
            continue;
        }
        // Partitions are few, and by number they keep the big map's keys small.
        let next_partition = partitions.len() as u32;
        let partition_number = *partitions.entry(partition).or_insert(next_partition);
        let place = *places.entry((partition_number, &resource.name, resource.is_wildcard)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, group)) => group.push(access),
            None => groups.push((partition, vec![access])),
        }
    }
    drop(places);

    let wildcards = Wildcards::new(&groups);
    let timeline = |(partition, mut group): (Partition<'a>, Vec<&'a Access<'a>>)| {
        let resource = &group.first()?.resource;
        if context.manifest.resource(&resource.name).is_some_and(|rule| rule.immutable) {
            return None;
        }
        let is_here = |change: &&&Access| {
            partition.session.is_none()
                && change.call.origin.environment.as_ref().is_none_or(|own| Some(own) == partition.environment)
        };
        let own = group.len();
        group.extend(changes.get(resource.name.as_str()).into_iter().flatten().filter(is_here));
        for wildcard in wildcards.covering(partition, group[0]) {
            wildcard.lend_neighbours(&mut group, own, context);
        }
        if group.len() > own {
            group.sort_by_key(|access| (access.index, std::ptr::from_ref(*access)));
            group.dedup_by(|a, b| std::ptr::eq(*a, *b));
        }
        group.iter().any(|access| !access.is_observation()).then(|| Timeline::new(resource, partition, group, context))
    };
    groups.into_par_iter().with_min_len(MIN_BATCH).filter_map(timeline).collect()
}

fn only<'a>(mut names: impl Iterator<Item = &'a Name>) -> Option<&'a Name> {
    let first = names.next()?;
    names.all(|name| name == first).then_some(first)
}

/// The accesses to wildcards, by prefix.
struct Wildcards<'a> {
    by_prefix: HashMap<(Partition<'a>, &'a str), Wildcard<'a>>,
    lengths: BTreeSet<usize>,
}

#[derive(Default)]
struct Wildcard<'a> {
    observations: Vec<&'a Access<'a>>,
    mutations: Vec<&'a Access<'a>>,
    by_actor: HashMap<(ActorId, bool), KnownAccesses<'a>>,
    first_in_session: HashMap<(&'a str, bool), &'a Access<'a>>,
}

impl<'a> Wildcards<'a> {
    fn new(groups: &[(Partition<'a>, Vec<&'a Access<'a>>)]) -> Self {
        let wildcard = |(partition, group): &(Partition<'a>, Vec<&'a Access<'a>>)| {
            let prefix = group.first()?.resource.prefix()?;
            Some(((*partition, prefix), Wildcard::new(group)))
        };
        let by_prefix: HashMap<_, _> = groups.iter().filter_map(wildcard).collect();
        Self { lengths: by_prefix.keys().map(|(_, prefix)| prefix.len()).collect(), by_prefix }
    }

    /// The wildcards above an access's resource, other than that resource itself.
    fn covering(&self, partition: Partition<'a>, access: &'a Access) -> impl Iterator<Item = &Wildcard<'a>> {
        let name = &access.resource.name;
        let longest = access.resource.prefix().map_or(name.len() + 1, str::len);
        self.lengths.range(..longest).filter_map(move |&length| self.by_prefix.get(&(partition, name.get(..length)?)))
    }
}

impl<'a> Wildcard<'a> {
    fn new(accesses: &[&'a Access<'a>]) -> Self {
        let mut wildcard = Self::default();
        for &access in accesses {
            // Adding to a collection changes none of its members.
            if access.took_effect() && !matches!(access.effect, Effect::Create { .. } | Effect::Send) {
                wildcard.mutations.push(access);
            } else if access.saw_state() {
                wildcard.observations.push(access);
            }
            if access.saw_state() && access.rule.informs != Informs::NoWrite {
                let is_git = access.rule.informs == Informs::Git;
                wildcard.by_actor.entry((access.call.actor, is_git)).or_default().remember(access);
                wildcard.first_in_session.entry((&access.call.session, is_git)).or_insert(access);
            }
        }
        wildcard.by_actor.values_mut().for_each(KnownAccesses::settle);
        wildcard
    }

    /// Adds the few accesses that can matter to the first `own` of `group`. Adding all would be quadratic.
    fn lend_neighbours(&self, group: &mut Vec<&'a Access<'a>>, own: usize, context: Context) {
        let mut lent = HashSet::default();
        let name = &group[0].resource.name;
        // A folder's listing shows what is in it, and nothing deeper.
        let reaches = |access: &Access| {
            let below = || name.get(access.resource.prefix()?.len()..);
            access.rule.informs != Informs::NoWrite || below().is_some_and(|below| !below.contains('/'))
        };
        let mut lend = |group: &mut Vec<&'a Access<'a>>, access: &'a Access<'a>| {
            if reaches(access) && lent.insert(std::ptr::from_ref(access)) {
                group.push(access);
            }
        };
        for place in 0..own {
            let access = group[place];
            for list in [&self.mutations, &self.observations] {
                let next = list.partition_point(|other| other.index < access.index);
                let after_end = list.partition_point(|other| other.call.during.start < access.call.during.end);
                for neighbour in [next.wrapping_sub(1), next, after_end].into_iter().filter_map(|place| list.get(place))
                {
                    lend(group, neighbour);
                }
            }
        }
        for place in 0..group.len() {
            let call = group[place].call;
            for is_git in [false, true].into_iter().filter(|_| group[place].is_mutation()).collect::<Vec<_>>() {
                let bases = cutoffs(call, context)
                    .filter_map(|(actor, cutoff)| self.by_actor.get(&(actor, is_git))?.before(cutoff));
                for access in bases.chain(self.first_in_session.get(&(&*call.session, is_git)).copied()) {
                    lend(group, access);
                }
            }
        }
    }
}
