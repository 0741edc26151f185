//! Whether an act depends on a check: sessions that find it not yet done go on to it, and those that find it done do not.

use foldhash::HashSet;

use super::pairs::Pair;
use super::step::Step;
use crate::analysis::meaning::Outcome;

/// How unlikely it must be that so many sessions held back by chance.
const MAX_CHANCE: f64 = 0.01;

#[derive(Default)]
struct Sessions {
    looked: u32,
    acted: u32,
}

/// `None` if the history is too thin to say.
pub(super) fn depends(pair: &Pair, chains: &[Vec<&Step>]) -> Option<bool> {
    let [mut not_yet_done, mut done] = [Sessions::default(), Sessions::default()];
    for chain in chains {
        let acts = || chain.iter().filter(|step| step.operation == pair.writer);
        let first_done = acts().find(|act| act.outcome == Outcome::Ok);
        let actors: HashSet<_> = acts().map(|act| act.call.actor).collect();
        // Only a session's first look counts: a later one may be to see that its own act worked.
        let mut seen = HashSet::default();
        for look in chain
            .iter()
            .filter(|step| seen.insert(step.call.actor) && step.operation == pair.reader && step.shows_state())
        {
            let sessions =
                if first_done.is_some_and(|act| act.is_before(look)) { &mut done } else { &mut not_yet_done };
            sessions.looked += 1;
            sessions.acted += u32::from(actors.contains(&look.call.actor));
        }
    }
    let usual = f64::from(not_yet_done.acted) / f64::from(not_yet_done.looked + 1);
    let expected = usual * f64::from(done.looked);
    if (1.0 - usual).powf(f64::from(done.looked - done.acted)) < MAX_CHANCE && f64::from(done.acted) <= expected / 10.0
    {
        return Some(true);
    }
    (done.acted >= 2 && f64::from(done.acted) >= expected / 2.0).then_some(false)
}
