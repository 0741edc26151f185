//! Two actors each checked something and acted on it, and each act changed what the other had checked.

use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule};

pub(super) const RULE: Rule = Rule {
    label: "write skew",
    find: None,
    gate_prevents: GatePrevents::Never,
    setting: None,
    general: GeneralWording {
        heading: "Acts on an outdated check",
        story: "two agents each checked, and then both acted",
        observed: "Two agents acted on a check that the other's act made untrue",
        expected: "The second should have seen the first one's act, or been refused.",
        harm: "The risk is that something was given out twice.",
        fix: "Have {tool} make the check itself, in one step with its act, as a unique constraint does.",
    },
};
