//! Arguments and results as text: JSON, a Python repr, or either one cut short.

#![no_main]

use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    racemark_fuzz::check_all_are_reviewed(&[
        json!({"session": "a", "tool": "get_item", "args": text, "result": text, "start": 1}),
        json!({"session": "b", "tool": "update_item", "args": text, "result": text, "start": 2, "end": 4}),
        json!({"session": "a", "tool": "update_item", "args": text, "start": 3}),
    ]);
});
