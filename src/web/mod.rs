//! Routes and access control.
