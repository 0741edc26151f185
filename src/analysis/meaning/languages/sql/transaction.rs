//! Transactions that span several calls.

use foldhash::HashMap;

use crate::analysis::meaning::interpret::accesses_of_mut;
use crate::analysis::meaning::{Access, Assurance, Failure, Interpretation, Outcome};
use crate::analysis::trace::History;

/// The last such step that a call took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::analysis::meaning) enum Transaction {
    Begin,
    Commit,
    Rollback,
    RollbackToSavepoint,
}

/// How far back a rollback is followed, where it is not known how far it goes.
const MAX_CALLS_UNDONE: usize = 32;

impl Transaction {
    /// What it makes of an access that came before it.
    pub(super) fn apply(self, access: &mut Access) {
        match self {
            _ if !access.is_statement() || !access.took_effect() => {}
            Self::Rollback => access.outcome = Outcome::Failed(Failure::Other),
            Self::RollbackToSavepoint => doubt(access),
            Self::Begin | Self::Commit => {}
        }
    }
}

/// For a write that may have been rolled back.
fn doubt(access: &mut Access) {
    if access.is_statement() && access.took_effect() {
        access.assurance = Assurance::Doubtful;
    }
}

/// Marks the writes that had to wait for a later call's commit, and undoes those that never got one.
pub(in crate::analysis::meaning) fn end_transactions(all: &mut Interpretation, history: &History) {
    let Interpretation { accesses, call_meanings, .. } = all;
    let mut begun = HashMap::default();
    for (call, meaning) in call_meanings.iter().enumerate() {
        let actor = history.calls[call].actor;
        match (meaning.transaction, begun.get(&actor).copied()) {
            (Some(Transaction::Begin), None) => drop(begun.insert(actor, call)),
            (None | Some(Transaction::Begin), _) | (Some(Transaction::Commit), None) => {}
            (Some(step @ (Transaction::Commit | Transaction::Rollback)), Some(begin)) => {
                begun.remove(&actor);
                let step = if meaning.role.is_in_doubt { Transaction::Rollback } else { step };
                for earlier in history.earlier_calls(call).take_while(|&earlier| earlier >= begin) {
                    accesses_of_mut(accesses, earlier).for_each(|access| step.apply(access));
                }
            }
            // A driver may have begun it without a word.
            (Some(Transaction::Rollback | Transaction::RollbackToSavepoint), _) => {
                let earlier = history.earlier_calls(call).take(MAX_CALLS_UNDONE);
                for earlier in
                    earlier.take_while(|&earlier| call_meanings[earlier].transaction != Some(Transaction::Commit))
                {
                    accesses_of_mut(accesses, earlier).for_each(doubt);
                }
            }
        }
        if begun.contains_key(&actor) {
            accesses_of_mut(accesses, call).for_each(|access| access.is_uncommitted = access.is_statement());
        }
    }
}
