//! Inference, presets and `manifest infer`.
