//! One queue for all calls. A call runs once no earlier one conflicts with it.
//!
//! So conflicting calls run in the order issued, and since a call waits only for earlier ones, none can deadlock.
//! A waiting call watches only the latest call in its way, so the end of one call wakes few others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::claims::{Claim, ClaimIndex};
use super::lock;
use crate::analysis::meaning::Access;

#[derive(Default)]
pub(super) struct Locks(Arc<Mutex<Queue>>);

/// A call's position in the queue. Dropping it frees the call's resources.
pub(super) struct LockGuard {
    queue: Arc<Mutex<Queue>>,
    number: u64,
    granted: CancellationToken,
}

impl Locks {
    pub fn join(&self) -> LockGuard {
        let (number, granted) = lock(&self.0).join();
        LockGuard { queue: self.0.clone(), number, granted }
    }
}

impl LockGuard {
    pub fn claim(&self, accesses: &[Access]) {
        lock(&self.queue).claim(self.number, accesses.iter().map(Claim::of).collect());
    }

    pub fn is_granted(&self) -> bool {
        self.granted.is_cancelled()
    }

    pub async fn wait(&self) {
        self.granted.cancelled().await;
    }

    /// From here on, it holds up only writes.
    pub fn admit_reads(&self) {
        lock(&self.queue).admit_reads(self.number);
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        lock(&self.queue).leave(self.number);
    }
}

#[derive(Default)]
struct Queue {
    arrivals: u64,
    /// Calls from the first whose claims are not known yet, which may conflict with any.
    unindexed: BTreeMap<u64, Entry>,
    indexed: HashMap<u64, Entry>,
    index: ClaimIndex,
}

#[derive(Default)]
struct Entry {
    claims: Option<Vec<Claim>>,
    granted: CancellationToken,
    /// The calls for which this is the latest in the way.
    waiters: Vec<u64>,
}

impl Entry {
    fn claims(&self) -> &[Claim] {
        self.claims.as_deref().unwrap_or_default()
    }
}

impl Queue {
    fn join(&mut self) -> (u64, CancellationToken) {
        self.arrivals += 1;
        (self.arrivals, self.unindexed.entry(self.arrivals).or_default().granted.clone())
    }

    fn claim(&mut self, number: u64, claims: Vec<Claim>) {
        let Some(entry) = self.unindexed.get_mut(&number) else { return };
        if claims.is_empty() {
            entry.granted.cancel();
        }
        entry.claims = Some(claims);
        self.index_known_claims();
    }

    fn index_known_claims(&mut self) {
        while let Some(first) = self.unindexed.first_entry().filter(|first| first.get().claims.is_some()) {
            let (number, entry) = first.remove_entry();
            self.index.insert(number, entry.claims());
            self.indexed.insert(number, entry);
            self.grant_or_wait(number);
        }
    }

    fn grant_or_wait(&mut self, number: u64) {
        let Some(entry) = self.indexed.get(&number) else { return };
        let Some(blocker) = self.index.latest_conflict(number, entry.claims()) else { return entry.granted.cancel() };
        if let Some(blocker) = self.indexed.get_mut(&blocker) {
            blocker.waiters.push(number);
        }
    }

    fn recheck(&mut self, mut waiters: Vec<u64>) {
        waiters.sort_unstable();
        waiters.into_iter().for_each(|waiter| self.grant_or_wait(waiter));
    }

    fn admit_reads(&mut self, number: u64) {
        let Some(entry) = self.indexed.get_mut(&number) else { return };
        self.index.remove(number, entry.claims());
        entry.claims.iter_mut().flatten().for_each(Claim::admit_reads);
        self.index.insert(number, entry.claims());
        let waiters = std::mem::take(&mut entry.waiters);
        self.recheck(waiters);
    }

    fn leave(&mut self, number: u64) {
        let Some(entry) = self.indexed.remove(&number) else {
            self.unindexed.remove(&number);
            return self.index_known_claims();
        };
        self.index.remove(number, entry.claims());
        self.recheck(entry.waiters);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::claims::Usage;

    fn exact(name: &str, usage: Usage) -> Claim {
        Claim { name: name.into(), is_prefix: false, suffix: None, usage }
    }

    #[test]
    fn a_burst_is_rechecked_once_a_call() {
        const CALLS: usize = 4000;
        let bursts: [fn(usize) -> Usage; 3] = [
            |_| Usage::Exclusive,
            |call| if call % 100 == 0 { Usage::Exclusive } else { Usage::Read },
            |call| if call < CALLS / 2 { Usage::Read } else { Usage::Commuting },
        ];
        for usage_of in bursts {
            let mut queue = Queue::default();
            let calls: Vec<_> = (0..CALLS).map(|_| queue.join()).collect();
            for (call, (number, _)) in calls.iter().enumerate() {
                queue.claim(*number, vec![exact("stock/A", usage_of(call))]);
            }
            let mut rechecks = 0;
            for (number, granted) in calls {
                assert!(granted.is_cancelled());
                rechecks += queue.indexed[&number].waiters.len();
                assert!(rechecks < CALLS, "{rechecks}");
                queue.leave(number);
            }
        }
    }

    fn random_claim(random: &mut fastrand::Rng) -> Claim {
        let name: String = (0..random.usize(..4)).map(|_| ['a', 'b', '/'][random.usize(..3)]).collect();
        let usage = [Usage::Read, Usage::List, Usage::Commuting, Usage::Exclusive][random.usize(..4)];
        let suffix = (random.u8(..4) == 0).then(|| format!("/{name}"));
        Claim { name, is_prefix: random.u8(..4) == 0, suffix, usage }
    }

    fn blocks(earlier: &Claim, later: &Claim) -> bool {
        let covers = |a: &Claim, b: &Claim| {
            a.is_prefix && b.name.starts_with(&a.name) || a.suffix.as_ref().is_some_and(|end| b.name.ends_with(end))
        };
        earlier.usage.blocks(later.usage)
            && (earlier.name == later.name || covers(earlier, later) || covers(later, earlier))
    }

    #[test]
    fn a_call_is_granted_exactly_when_no_earlier_one_conflicts() {
        let (mut random, mut queue) = (fastrand::Rng::with_seed(26), Queue::default());
        let mut calls: Vec<(u64, CancellationToken, Vec<Claim>)> = Vec::new();
        for _ in 0..3000 {
            if calls.len() > random.usize(..12) {
                queue.leave(calls.remove(random.usize(..calls.len())).0);
            } else {
                let claims: Vec<_> = (0..random.usize(..3)).map(|_| random_claim(&mut random)).collect();
                let (number, granted) = queue.join();
                queue.claim(number, claims.clone());
                calls.push((number, granted, claims));
            }
            for (position, (_, granted, own)) in calls.iter().enumerate() {
                let mut earlier = calls[..position].iter().flat_map(|(_, _, claims)| claims);
                let is_blocked = earlier.any(|earlier| own.iter().any(|own| blocks(earlier, own)));
                assert_eq!(granted.is_cancelled(), !is_blocked);
            }
        }
    }

    #[test]
    fn a_call_whose_claims_are_unknown_holds_up_later_ones() {
        let mut queue = Queue::default();
        let [(first, _), (second, granted)] = [queue.join(), queue.join()];
        queue.claim(second, vec![exact("b", Usage::Exclusive)]);
        assert!(!granted.is_cancelled());
        queue.claim(first, vec![exact("a", Usage::Exclusive)]);
        assert!(granted.is_cancelled());
    }
}
