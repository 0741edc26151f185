//! Severities and risk levels as values of options.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::analysis::report::{RiskLevel, Severity};

impl ValueEnum for Severity {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Low, Self::Medium, Self::High]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Low => PossibleValue::new("low").help("Usually harmless"),
            Self::Medium => PossibleValue::new("medium").help("Data may be wrong"),
            Self::High => PossibleValue::new("high").help("Data is wrong, or very likely so"),
        })
    }
}

impl ValueEnum for RiskLevel {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Low, Self::Medium, Self::High]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Low => PossibleValue::new("low").help("Report everything"),
            Self::Medium => PossibleValue::new("medium").help("Report MEDIUM and HIGH findings"),
            Self::High => PossibleValue::new("high").help("Report only what is proven"),
        })
    }
}
