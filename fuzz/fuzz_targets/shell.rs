//! Any command line, run by two sessions at once beside an edit.

#![no_main]

use serde_json::json;

libfuzzer_sys::fuzz_target!(|line: &str| {
    racemark_fuzz::check_all_are_reviewed(&[
        json!({"session": "a", "tool": "Bash", "args": {"command": line}, "cwd": "/work", "start": 1, "end": 4}),
        json!({"session": "b", "tool": "Write", "args": {"file_path": "/work/a", "content": "x"}, "start": 2}),
        json!({"session": "b", "tool": "Bash", "args": {"command": line}, "start": 3, "end": 5}),
    ]);
});
