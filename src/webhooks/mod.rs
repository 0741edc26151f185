//! Webhook senders.
