//! The staged fetch of an incident's traces.
