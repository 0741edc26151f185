//! Learns what tools do from a history's values, in any language: after `X(key, v)`, what does the next `Y(key)` return?
//!
//! A sample of the calls becomes steps. Two operations whose arguments take the same values are a pair. Each write
//! between two reads of one key is a trial, most trials of a pair are a lesson, and a lesson corrects a proposal.

mod amend;
mod dependence;
mod lesson;
mod pairs;
mod receipts;
mod sample;
mod step;
mod trial;

use std::cmp::Reverse;

use rayon::prelude::*;

use self::step::Step;
use super::proposal::Proposals;
use super::rule_set::RuleSet;
use super::{Manifest, Signatures};
use crate::analysis::trace::History;

/// What names, packs and statements say, corrected by what the values show.
pub(super) fn proposals(manifest: &Manifest, signatures: &Signatures, history: &History) -> Proposals {
    let mut proposals = Proposals::new(manifest, signatures);
    let rule_set = RuleSet::new(manifest, signatures, &proposals);
    let sample = sample::of(history, &rule_set);
    let steps: Vec<Step> =
        sample.into_par_iter().flat_map_iter(|call| Step::of(history, call, signatures, &rule_set)).collect();

    let groups = pairs::find(&steps);
    let mut lessons: Vec<_> =
        groups.par_iter().flat_map_iter(|group| lesson::of(group, &group.chains(&steps))).collect();
    lessons.sort_by_key(|lesson| (Reverse((lesson.read_backs, lesson.pair.keys.len())), lesson.pair));
    amend::with(&mut proposals, &lessons, manifest);
    receipts::add_creates(&mut proposals, &steps, manifest);
    proposals
}
