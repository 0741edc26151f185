//! Accesses to findings.
