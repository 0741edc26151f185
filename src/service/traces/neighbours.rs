//! The stored traces that new calls could have raced with. How many there are follows the new calls, never the store.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use super::{BuiltInStore, Terms};
use crate::analysis::trace::{History, Name};
use crate::service::store::{self, Probe};
use crate::vendors::sources::Window;

/// How many holders of a changed record's key are read, before a call and after it.
const NEAREST_ON_A_RECORD: usize = 512;
/// How many holders of any other value are looked at.
const NEAREST_ON_A_VALUE: usize = 32;
/// How many of the service's traces are. They hold the calls that name nothing, and enough others to learn from.
const NEAREST_IN_A_SERVICE: usize = 128;
/// A value with more holders may be a status or an amount. They are taken nearest first, while there is room.
const FEW_HOLDERS: usize = 8;
const ROOM_FOR_EACH_NEW_TRACE: usize = 16;
const ROOM_FOR_ANY_CHECK: usize = 4 * NEAREST_ON_A_VALUE;

/// What some new calls are about, and when.
#[derive(Default)]
pub struct Interests {
    /// From a session's first call on a value to its last, since a write may rest on a read from an earlier trace.
    values: BTreeSet<(i64, Window)>,
    /// Those that are the keys of what the sessions changed.
    records: BTreeSet<(i64, Window)>,
    services: BTreeSet<(i64, Window)>,
    new_traces: usize,
}

impl Interests {
    /// `history` has the `new` traces and the rest of their sessions, which changed the records with these `keys`.
    pub fn of<'k>(
        history: &History,
        new: &BTreeSet<String>,
        keys: impl Iterator<Item = &'k str>,
        terms: &Terms,
    ) -> Self {
        let mut values = HashMap::<(i64, &Name), (Window, bool)>::new();
        let mut services = HashMap::<&str, Window>::new();
        for call in history.agent_calls() {
            let Some(when) = call.start.map(|start| Window::at(start.to_utc())) else { continue };
            let is_new = new.contains(call.trace_id.as_str());
            for term in terms.of_arguments(call) {
                let (known, has_new_call) = values.entry((term, &call.session)).or_insert((when, false));
                (*known, *has_new_call) = (known.spanning(when), *has_new_call || is_new);
            }
            if is_new {
                let known = services.entry(call.origin.service.as_deref().unwrap_or_default()).or_insert(when);
                *known = known.spanning(when);
            }
        }
        let keys: HashSet<i64> = keys.map(|key| terms.of_key(key)).collect();
        let wanted = values.into_iter().filter(|(_, (_, is_new))| *is_new).map(|((term, _), (when, _))| (term, when));
        let (records, values) = wanted.partition(|(term, _)| keys.contains(term));
        Self {
            values,
            records,
            services: services.into_iter().map(|(service, when)| (terms.of_service(service), when)).collect(),
            new_traces: new.len(),
        }
    }

    pub fn values(&self) -> HashSet<i64> {
        self.values.iter().chain(&self.records).map(|(term, _)| *term).collect()
    }
}

impl BuiltInStore {
    /// The traces within `lookback` that share a value or a service with the new calls, the likeliest rivals first.
    /// Also returns whether they include all that came between a session's calls on a record.
    pub async fn neighbours(&self, interests: &Interests, lookback: Duration) -> store::Result<(Vec<String>, bool)> {
        let lookback = TimeDelta::from_std(lookback).unwrap_or(TimeDelta::days(1));
        let (on_values, in_services) = (probes(&interests.values, lookback), probes(&interests.services, lookback));

        let on_records = self.store.nearest_holders(&probes(&interests.records, lookback), NEAREST_ON_A_RECORD).await?;
        let is_whole = on_records.chunks(2).all(|ends| {
            let [onwards, back] = ends else { return true };
            onwards.iter().map(|holder| holder.when.to).max() >= back.iter().map(|holder| holder.when.from).min()
        });
        let mut rivals = BTreeSet::from_iter(on_records.into_iter().flatten().map(|holder| holder.trace_id));
        let mut distances = BTreeMap::<String, TimeDelta>::new();
        for (probe, holders) in on_values.iter().zip(self.store.nearest_holders(&on_values, NEAREST_ON_A_VALUE).await?)
        {
            if holders.len() <= FEW_HOLDERS {
                rivals.extend(holders.into_iter().map(|holder| holder.trace_id));
                continue;
            }
            for holder in holders {
                let distance = holder.when.distance(Window::at(probe.at));
                distances.entry(holder.trace_id).and_modify(|known| *known = distance.min(*known)).or_insert(distance);
            }
        }
        let mut by_distance = Vec::from_iter(distances.into_iter().map(|(trace_id, distance)| (distance, trace_id)));
        by_distance.sort();
        by_distance.truncate(ROOM_FOR_ANY_CHECK + ROOM_FOR_EACH_NEW_TRACE * interests.new_traces);

        let context = self.store.nearest_holders(&in_services, NEAREST_IN_A_SERVICE).await?.into_iter().flatten();
        let nearby = by_distance.into_iter().map(|(_, trace_id)| trace_id).chain(context.map(|holder| holder.trace_id));
        let mut seen = HashSet::new();
        Ok((rivals.into_iter().chain(nearby).filter(|trace_id| seen.insert(trace_id.clone())).collect(), is_whole))
    }
}

/// One at each end of each time.
fn probes(interests: &BTreeSet<(i64, Window)>, lookback: TimeDelta) -> Vec<Probe> {
    let ends = |&(term, when): &(i64, Window)| {
        let probe = move |at: DateTime<Utc>| Probe { term, at, within: when.widened(lookback) };
        [when.from, when.to].map(probe)
    };
    interests.iter().flat_map(ends).collect()
}
