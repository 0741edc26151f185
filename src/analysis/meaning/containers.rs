//! A call that encloses others is judged by them, unless it does something of its own.

use foldhash::{HashMap, HashSet};

use super::{Access, Interpretation};
use crate::analysis::trace::History;

/// Calls that are nested deeper do not count against their outermost containers.
const MAX_DEPTH: usize = 32;

/// Drops the accesses of containers, but for a change of a value that nothing inside them touches.
pub(super) fn stand_aside(Interpretation { accesses, .. }: &mut Interpretation, history: &History) {
    if !accesses.iter().any(|access| access.call.container) {
        return;
    }
    let containers = history.calls.iter().enumerate().filter(|(_, call)| call.container);
    let containers: HashMap<_, _> = containers.map(|(index, call)| ((&call.trace_id, &call.id), index)).collect();
    let container_of = |&index: &usize| {
        let call = &history.calls[index];
        containers.get(&(&call.trace_id, call.parent.as_ref()?)).copied()
    };
    let names = |access: &Access| {
        Vec::from_iter(access.resource.keys.last().into_iter().chain([&access.resource.name]).cloned())
    };
    let mut touched_inside = HashSet::default();
    for access in accesses.iter().filter(|access| access.call.parent.is_some()) {
        for container in std::iter::successors(container_of(&access.index), container_of).take(MAX_DEPTH) {
            touched_inside.extend(names(access).into_iter().map(|name| (container, name)));
        }
    }
    accesses.retain(|access| {
        let does_its_own = || {
            access.is_mutation()
                && (!access.rule.is_guess() || access.is_replace() && access.value.is_some())
                && !names(access).into_iter().any(|name| touched_inside.contains(&(access.index, name)))
        };
        !access.call.container || does_its_own()
    });
}
