//! Accesses to findings.

mod finding;

pub use finding::{
    Evidence, Finding, InvolvedCall, Kind, Operation, RaceType, Relevance, Safeguard, Safeguards, SerialCheck,
    Severity, Suppressed,
};
