//! Setting racemark up: `init`, `doctor`, the schemas, and real servers.
