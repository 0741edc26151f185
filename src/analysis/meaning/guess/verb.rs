//! The verbs that tools are named with, by what they do.

use crate::analysis::meaning::words::Words;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Read,
    List,
    Create,
    /// Adds a member to a collection, or an amount to a quantity.
    Add,
    /// Has an effect outside, once for each call.
    Send,
    Set,
    /// Sets, and creates if need be.
    Put,
    /// Gives one thing to another: its object is the value, not what is changed.
    Assign,
    /// Takes something that only one can have, or one of many places.
    Claim,
    /// Moves something to a state that the verb names.
    Transition,
    Append,
    Increase,
    Decrease,
    /// Changes by a signed amount.
    Adjust,
    Transfer,
    Delete,
    /// Takes a member from a collection, or an amount from a quantity.
    Remove,
    /// Changes something without writing a value that was read, and is harmless to repeat.
    Act,
    /// Does whatever its object does.
    Run,
    /// Leaves it to an argument to say what is done.
    Manage,
    /// Touches no shared state.
    Inert,
}

/// Each verb's words: first those that are seldom anything else, then those that are often nouns.
const VOCABULARY: [(Verb, Words, Words); 21] = [
    (
        Verb::Read,
        Words(
            "get read fetch retrieve describe show inspect lookup peek examine obtain verify hget hgetall mget whoami
             cat is has can explain",
        ),
        Words(
            "view load check download head stat status info detail metadata summary overview health exist diff preview
             export pull dump see display print watch monitor track probe ping blame usage balance schema availability",
        ),
    ),
    (
        Verb::List,
        Words("list search find enumerate browse discover ls grep glob locate"),
        Words("query scan count filter select history aggregate tail metric statistic tree result explore match"),
    ),
    (
        Verb::Create,
        Words("create insert register provision enroll enrol allocate mint spawn signup instantiate initialize
             prescribe admit hire procure initiate"),
        Words(
            "new make open place schedule file raise record log import clone copy duplicate fork draft request issue
             order init setup launch backup snapshot define establish onboard compose build rate review bid scaffold",
        ),
    ),
    (Verb::Add, Words("add enqueue sadd"), Words("include join comment annotate react tag label")),
    (
        Verb::Send,
        Words("send resend notify publish broadcast emit pay reimburse disburse remit announce escalate dispatch
             transmit compensate retweet levy"),
        Words(
            "post charge refund bill invoice payout capture purchase buy email mail text sms message page alert reply
             forward invite submit tweet remind dial share push respond tip donate trade report fax",
        ),
    ),
    (
        Verb::Set,
        Words(
            "set update edit modify replace rename alter amend revise configure reconfigure reschedule resize overwrite
             rewrite hset mset customize reprice reorder relabel retitle cas",
        ),
        Words(
            "change patch move mark scale deploy promote upgrade downgrade correct override transition switch exchange
             swap rollback revert migrate redact grade relocate tweak fix convert",
        ),
    ),
    (
        Verb::Put,
        Words("put upsert save write upload persist ensure remember"),
        Words("store apply cache index install"),
    ),
    (Verb::Assign, Words("assign reassign unassign appoint"), Words("route")),
    (
        Verb::Claim,
        Words("reserve occupy rebook lend"),
        Words("book claim hold take rent borrow loan checkout"),
    ),
    (
        Verb::Transition,
        Words(
            "cancel approve reject reopen archive unarchive activate deactivate enable disable suspend unsuspend
             finalize fulfill fulfil confirm accept decline deny unpublish freeze unfreeze expire deprecate discharge retire
             quarantine waive certify undelete",
        ),
        Words(
            "close resolve complete ship deliver void merge pause resume block unblock ban unban return settle restore
             reset dismiss discard abort withhold checkin sign conclude",
        ),
    ),
    (Verb::Append, Words("append prepend lpush rpush"), Words("")),
    (
        Verb::Increase,
        Words("increment increase incr incrby replenish restock topup recharge accrue"),
        Words("credit deposit award bump earn receive refill inc fund extend renew boost"),
    ),
    (
        Verb::Decrease,
        Words("decrement decrease decr decrby deduct subtract withdraw consume redeem spend reduce deplete expend"),
        Words("debit sell use dispense dec draw lower burn"),
    ),
    (Verb::Adjust, Words("adjust"), Words("")),
    (Verb::Transfer, Words(""), Words("transfer wire")),
    (
        Verb::Delete,
        Words("delete destroy erase terminate purge deprovision deregister unregister uninstall del rm hdel forget expunge"),
        Words("drop trash wipe truncate clear empty evict kill teardown prune decommission"),
    ),
    (Verb::Remove, Words("remove dequeue srem unset"), Words("kick pop")),
    (
        Verb::Act,
        Words(
            "restart reboot refresh reload rerun retry invalidate acknowledge subscribe unsubscribe attach detach
             unlink associate disassociate revoke unlock unpin unstar unmute unfollow untag rotate toggle redeploy
             rebuild reindex synchronize connect disconnect authorize cordon uncordon interrupt acquire enforce reconcile upvote
             downvote endorse encrypt hibernate impersonate populate recover undo redo vacuum protect",
        ),
        Words(
            "start stop trigger sync flush grant link bind release pin star mute follow like vote snooze ack silence
             drain shutdown turn play skip commit rebase stage mount unmount click press fill drag hover scroll
             navigate login logout leave flag hide cleanup repair train tune optimize ingest process expose lock lease
             bootstrap throttle rollout failover halt wake seal bookmark favorite favourite nudge compact seed stash
             squash tap swipe paste arrange align crop trim",
        ),
    ),
    (Verb::Run, Words("execute invoke exec perform"), Words("run call do")),
    (Verb::Manage, Words("manage"), Words("")),
    (
        Verb::Inert,
        Words(
            "think calculate compute summarize summarise translate classify analyze analyse validate compare evaluate
             estimate predict recommend suggest parse extract ask delegate handoff wait sleep simulate generate",
        ),
        Words(
            "calculator plan reason reflect echo format render encode decode lint test help answer finish done forecast
             research thinking sequentialthinking multiply divide sum quote",
        ),
    ),
];

/// Each verb that reverses others, and those that it reverses.
const REVERSALS: [(Words, Words); 6] = [
    (Words("refund void reverse chargeback"), Words("charge pay bill capture purchase buy payment")),
    (Words("cancel void abort"), Words("create book schedule place reserve submit order start charge send make buy")),
    (Words("delete remove destroy terminate drop"), Words("create add post insert register provision invite send")),
    (Words("close archive"), Words("create open file")),
    (Words("revoke"), Words("invite issue create share")),
    (Words("release"), Words("reserve hold allocate")),
];

impl Verb {
    /// A word's meaning as a verb, and whether it is surely used as one.
    pub(super) fn of(word: &str) -> Option<(Self, bool)> {
        if let Some(listed) = Self::listed(word) {
            return Some(listed);
        }
        let stem = word.strip_prefix("un").or_else(|| word.strip_prefix("re")).filter(|stem| stem.len() > 3)?;
        let (verb, _) = Self::listed(stem)?;
        verb.mutates().then_some((if verb.replaces() { verb } else { Self::Act }, false))
    }

    fn listed(word: &str) -> Option<(Self, bool)> {
        let (verb, sure, _) = VOCABULARY.iter().find(|(_, sure, unsure)| sure.has(word) || unsure.has(word))?;
        Some((*verb, sure.has(word)))
    }

    pub(super) fn observes(self) -> bool {
        matches!(self, Self::Read | Self::List)
    }

    pub(super) fn mutates(self) -> bool {
        !self.observes() && !matches!(self, Self::Run | Self::Manage | Self::Inert)
    }

    /// It makes something new with each call.
    pub(super) fn makes(self) -> bool {
        matches!(self, Self::Create | Self::Add | Self::Send)
    }

    /// It changes a quantity by an amount.
    pub(super) fn shifts(self) -> bool {
        matches!(self, Self::Increase | Self::Decrease | Self::Adjust | Self::Transfer)
    }

    /// It writes a value or a state that the agent chose.
    pub(super) fn replaces(self) -> bool {
        matches!(self, Self::Set | Self::Put | Self::Assign | Self::Claim | Self::Transition)
    }
}

/// Whether a tool named with `words` reverses one named with `others`.
pub(super) fn reverses(words: &[String], others: &[String]) -> bool {
    REVERSALS
        .iter()
        .any(|(undoing, undone)| undoing.has_any(words) && undone.has_any(others) && !undoing.has_any(others))
}
