//! The rules, one a file. `docs/rules/` describes each for users.

mod concurrent_access;
mod context_hijack;
mod duplicate_effect;
mod lost_patch;
mod lost_update;
mod order_inversion;
mod partial_overwrite;
mod read_write;
mod stale_write;
mod version_conflict;
mod write_without_read;
mod write_write;

pub(super) use self::duplicate_effect::is_about;
use super::Context;
use super::hit::Hit;
use super::timeline::Timeline;
use crate::manifest::Access;

pub(super) fn hits<'a>(timelines: &'a [Timeline<'a>], context: Context<'a>) -> Vec<Hit<'a>> {
    let mut hits = duplicate_effect::find(timelines, context);
    hits.extend(order_inversion::find_across(timelines));
    for timeline in timelines {
        hits.extend(order_inversion::find(timeline));
        hits.extend(lost_update::find(timeline));
        hits.extend(lost_patch::find(timeline));
        hits.extend(write_write::find(timeline));
        hits.extend(read_write::find(timeline));
        hits.extend(write_without_read::find(timeline));
        hits.extend(stale_write::find(timeline));
        hits.extend(version_conflict::find(timeline));
        hits.extend(partial_overwrite::find(timeline));
        hits.extend(context_hijack::find(timeline));
    }
    let mut explained = vec![false; context.history.calls.len()];
    hits.iter().flat_map(Hit::calls_at_fault).for_each(|call| explained[call] = true);
    hits.extend(timelines.iter().flat_map(|timeline| concurrent_access::find(timeline, &explained)));
    hits
}

/// The hits that can be told before a write is made.
pub(super) fn foreseeable<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    write_without_read::find(timeline).into_iter().chain(stale_write::find(timeline))
}

/// Two replaces that set different fields usually leave each other alone.
fn set_different_fields(a: &Access, b: &Access) -> bool {
    a.is_replace() && b.is_replace() && a.field().zip(b.field()).is_some_and(|(a, b)| a != b)
}
