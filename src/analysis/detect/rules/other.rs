//! A race of a sort that no rule knows. Only a model reports one.

use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule};

pub(super) const RULE: Rule = Rule {
    label: "race",
    find: None,
    gate_prevents: GatePrevents::Never,
    setting: None,
    general: GeneralWording {
        heading: "Other races",
        story: "calls got in each other's way",
        observed: "Calls got in each other's way",
        expected: "They should have left what they leave when run one at a time.",
        harm: "The risk is a state that no agent meant to leave.",
        fix: "Run calls of {tool} on one record one at a time.",
    },
};
