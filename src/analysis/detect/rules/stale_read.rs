//! A read returned a value older than a write that had finished before it began.

use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule};

pub(super) const RULE: Rule = Rule {
    label: "stale read",
    find: None,
    gate_prevents: GatePrevents::Never,
    setting: None,
    general: GeneralWording {
        heading: "Outdated reads",
        story: "a read showed what had already been changed",
        observed: "A read returned what an earlier write had replaced",
        expected: "The read should have shown that write.",
        harm: "The risk is a decision made on an old value.",
        fix: "Read from where {tool} writes, and not from a cache, a replica or an old snapshot.",
    },
};
