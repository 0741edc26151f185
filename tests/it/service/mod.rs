//! The whole service, from webhook to note.
