//! Has a model explain findings, and checks its answer.
