//! `analyze`, `calls` and the library, on trace files.
