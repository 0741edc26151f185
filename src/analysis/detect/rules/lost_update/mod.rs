//! A replace overwrote a change that its basis had not seen.

mod doubts;
mod lost_patch;
mod overwrite;
mod proof;
mod untraced;
mod wording;

use self::overwrite::Overwrite;
use crate::analysis::detect::basis::Basis;
use crate::analysis::detect::hit::{Grade, Hit};
use crate::analysis::detect::order::{Order, are_untimed_siblings};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};

pub(super) const RULE: Rule = Rule {
    label: "lost update",
    find: Some(|timelines, _| in_each(timelines, |timeline| find(timeline).chain(lost_patch::find(timeline)))),
    gate_prevents: GatePrevents::ByLocking,
    setting: Some(Setting::BLIND),
    general: GeneralWording {
        heading: "Lost updates",
        story: "one agent's change was overwritten by another's",
        observed: "One change was made without sight of another",
        expected: "Each write should have started from the current state, or been refused.",
        harm: "The risk is that a change is gone although its call reported success.",
        fix: "Have {tool} make its change in one atomic step, or take the version from the read.",
    },
};

/// How far back from a write the mutations since its basis are searched.
const MAX_SINCE: usize = 256;

fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    timeline.mutations().filter_map(move |write| {
        let basis = write.unprotected_basis()?;
        let mut worst = None::<(Grade, Overwrite)>;
        for case in rivals(timeline, write, basis).filter_map(|lost| Overwrite::new(timeline, write, basis, lost)) {
            let grade = case.grade();
            if grade == Grade::Proven {
                return Some(case.into_hit(grade));
            }
            worst = worst.filter(|(worst, _)| *worst >= grade).or(Some((grade, case)));
        }
        worst.map(|(grade, case)| case.into_hit(grade)).or_else(|| untraced::find(timeline, write, basis.access))
    })
}

/// The mutations that `write` may have landed on without knowing of them, the latest first.
fn rivals<'a>(
    timeline: &'a Timeline<'a>,
    write: &'a TimelineEvent<'a>,
    basis: Basis<'a>,
) -> impl Iterator<Item = &'a TimelineEvent<'a>> {
    let is_rival = move |other: &&TimelineEvent| {
        let (is_anothers, is_one_turn) = (other.call.actor != write.call.actor, other.call.turn() == write.call.turn());
        let may_be_first = match timeline.context.order(other.call, write.call) {
            Order::Before | Order::Overlap => is_anothers || is_one_turn,
            Order::Unsure => is_anothers || are_untimed_siblings(other.call, write.call),
            Order::After => false,
        };
        may_be_first && other.index != write.index && (write.is_own || other.is_own)
    };
    let since =
        timeline.mutations_between(basis.access, write).rev().take(MAX_SINCE).filter(is_rival).take(4 * NEIGHBOURS);
    let later = timeline.mutations_near(write).filter(move |other| other.index > write.index);
    let earlier = timeline.mutations_near(basis.access).filter(move |other| other.index < basis.access.index);
    since.chain(later.chain(earlier).filter(is_rival))
}
