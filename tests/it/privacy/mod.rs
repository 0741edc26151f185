//! Redaction, retention and storms, on the whole service.
