//! The queue, the outbox and the audit log.
