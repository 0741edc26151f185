//! Bytes to tool calls.
