//! Transactions that span several calls.

use foldhash::HashMap;

use crate::analysis::meaning::{Access, Failure, Interpretation, Outcome};
use crate::analysis::trace::History;

/// The last such step that a call took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::analysis::meaning) enum Transaction {
    Begin,
    Commit,
    Rollback,
}

pub(super) fn undo(access: &mut Access) {
    if access.is_statement() && access.took_effect() {
        access.outcome = Outcome::Failed(Failure::Other);
    }
}

/// Marks the writes that had to wait for a later call's commit, and undoes those that never got one.
pub(in crate::analysis::meaning) fn end_transactions(all: &mut Interpretation, history: &History) {
    let mut begun = HashMap::default();
    for (call, meaning) in all.call_meanings.iter().enumerate() {
        let (Some(step), actor) = (meaning.transaction, history.calls[call].actor) else { continue };
        if step == Transaction::Begin {
            begun.entry(actor).or_insert(call);
            continue;
        }
        let Some(begin) = begun.remove(&actor) else { continue };
        for earlier in history.earlier_calls(call).take_while(|&earlier| earlier >= begin) {
            let first = all.accesses.partition_point(|access| access.index < earlier);
            for access in all.accesses[first..].iter_mut().take_while(|access| access.index == earlier) {
                access.is_uncommitted = access.is_statement();
                if step == Transaction::Rollback || meaning.role.is_in_doubt {
                    undo(access);
                }
            }
        }
    }
}
