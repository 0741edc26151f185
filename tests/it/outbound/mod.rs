//! Trace stores and models, against doubles.
