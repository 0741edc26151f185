//! Whether a store checked the versions that it was given.

use foldhash::{HashMap, HashSet};

use super::Context;
use crate::analysis::meaning::{Access, CanonicalValue};

/// The writes whose version was no longer current: another write used it too, or a read had shown the next one.
pub(super) fn accepted_late(accesses: &[&Access], context: Context) -> HashSet<usize> {
    let mut late = HashSet::default();
    // A database checks the condition of a statement, whatever else happens.
    let presents = |access: &Access| access.is_mutation() && !(access.is_statement() && access.rule.atomic);
    let (mut accepted, mut shown, mut last_read) =
        (HashMap::<&CanonicalValue, usize>::default(), HashSet::default(), None);
    for version in
        accesses.iter().filter(|write| presents(write) && write.is_ok()).filter_map(|it| it.version.as_deref())
    {
        *accepted.entry(version).or_default() += 1;
    }
    for &access in accesses {
        let version = access.version.as_deref();
        if let Some(version) = version.filter(|_| presents(access)) {
            let is_newer = |read: &Access| {
                read.version != access.version
                    && read.resource.name == access.resource.name
                    && context.is_before(read.call, access.call)
            };
            let is_shared = accepted.get(version).is_some_and(|writes| *writes > usize::from(access.is_ok()));
            late.extend(
                (is_shared || shown.contains(version) && last_read.is_some_and(is_newer)).then_some(access.index),
            );
        }
        if access.took_effect() {
            last_read = None;
        } else if let Some(version) = version.filter(|version| access.is_read() && !shown.contains(version)) {
            shown.insert(version);
            last_read = Some(access);
        }
    }
    late
}
