//! One queue for all calls. A call runs once no earlier one conflicts with it.
//!
//! So conflicting calls run in the order issued, and since a call waits only for earlier ones, none can deadlock.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

use crate::manifest::{Access, Effect};

/// By order of arrival. A call whose claims are not known yet may conflict with any.
type Queue = BTreeMap<u64, Option<Vec<Claim>>>;

#[derive(Default)]
pub(super) struct Locks {
    queue: watch::Sender<Queue>,
    arrivals: AtomicU64,
}

/// A call's place in the queue. Dropping it frees the call's resources.
pub(super) struct LockGuard {
    queue: watch::Sender<Queue>,
    number: u64,
}

struct Claim {
    name: String,
    /// `name` is the start of every name that it covers.
    is_prefix: bool,
    /// How a relative path's absolute form ends. Only the server knows what it is relative to.
    ending: Option<String>,
    usage: Usage,
}

#[derive(Clone, Copy, PartialEq)]
enum Usage {
    Read,
    List,
    /// A change that is safe beside others like it.
    Commuting,
    Exclusive,
}

impl Locks {
    pub fn join(&self) -> LockGuard {
        let number = self.arrivals.fetch_add(1, Ordering::Relaxed);
        self.queue.send_if_modified(|queue| queue.insert(number, None).is_some());
        LockGuard { queue: self.queue.clone(), number }
    }
}

impl LockGuard {
    pub fn claim(&self, accesses: &[Access]) {
        let claims = Some(accesses.iter().map(Claim::of).collect());
        // Only later calls can be waiting to hear of it.
        self.queue.send_if_modified(|queue| {
            queue.insert(self.number, claims);
            queue.last_key_value().is_some_and(|(last, _)| *last != self.number)
        });
    }

    pub fn is_free(&self) -> bool {
        self.is_free_in(&self.queue.borrow())
    }

    pub async fn wait(&self) {
        // It fails only when no sender is left, and this place holds one.
        self.queue.subscribe().wait_for(|queue| self.is_free_in(queue)).await.ok();
    }

    fn is_free_in(&self, queue: &Queue) -> bool {
        let own = queue.get(&self.number).and_then(Option::as_deref).unwrap_or_default();
        let blocks = |earlier: &[Claim]| earlier.iter().any(|earlier| own.iter().any(|own| earlier.blocks(own)));
        own.is_empty() || !queue.range(..self.number).rev().any(|(_, earlier)| earlier.as_deref().is_none_or(blocks))
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        self.queue.send_modify(|queue| drop(queue.remove(&self.number)));
    }
}

impl Claim {
    fn of(access: &Access) -> Self {
        let adds = matches!(access.effect, Effect::Send | Effect::Create { appends: true });
        let usage = match access.effect {
            Effect::Read { .. } | Effect::Use { .. } => Usage::Read,
            Effect::List { .. } => Usage::List,
            // A replace is verified, and nothing may come between that and the write.
            _ if adds || (access.rule.commutative || access.rule.atomic) && !access.is_replace() => Usage::Commuting,
            _ => Usage::Exclusive,
        };
        // Adding to a collection changes none of its members.
        let prefix = access.resource.prefix().filter(|_| !adds);
        let path = access.resource.keys.last().filter(|key| access.rule.local && !key.starts_with('/'));
        let ending = path.map(|path| format!("/{}", path.trim_start_matches("~/").trim_start_matches("../")));
        Self { name: prefix.unwrap_or(&access.resource.name).to_owned(), is_prefix: prefix.is_some(), ending, usage }
    }

    fn blocks(&self, later: &Self) -> bool {
        let covers = |a: &Self, b: &Self| {
            a.is_prefix && b.name.starts_with(&a.name) || a.ending.as_ref().is_some_and(|end| b.name.ends_with(end))
        };
        let can_share = matches!(
            (self.usage, later.usage),
            (Usage::List, _) | (Usage::Read, Usage::Read | Usage::List) | (Usage::Commuting, Usage::Commuting)
        );
        !can_share && (self.name == later.name || covers(self, later) || covers(later, self))
    }
}
