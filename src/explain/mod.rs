//! A model's words for the detector's findings.

mod model;
mod settings;

pub use settings::Settings;
