//! Destinations of notes and findings.
