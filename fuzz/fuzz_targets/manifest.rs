//! Any bytes as a manifest, and as the templates and paths of one. What is accepted is then applied.

#![no_main]

use std::sync::LazyLock;

use racemark::{History, Manifest};
use racemark_fuzz::{history, report};
use serde_json::{Value, json};

static HISTORY: LazyLock<History> = LazyLock::new(|| {
    let args = json!({"sku": "A", "count": 97, "path": "./a/../b", "ids": [1, "é"], "item": {"id": null}});
    let calls = json!([
        {"session": "a", "tool": "get_inventory_count", "args": args, "result": {"count": 100}, "start": 1},
        {"session": "b", "tool": "update_inventory_count", "args": args, "error": "timeout", "start": 2, "end": 4},
        {"session": "a", "tool": "update_inventory_count", "args": args, "cwd": "/work", "start": 3},
    ]);
    history(&calls).expect("the calls are well formed")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A JSON string is a TOML string too.
    let quoted = Value::from(String::from_utf8_lossy(bytes));
    let as_template = format!("tools.'*' = {{ op = 'update', resource = {quoted} }}");
    let as_path = format!("tools.'*' = {{ op = 'update', resource = 'a', value = {quoted} }}");
    for manifest in [bytes, as_template.as_bytes(), as_path.as_bytes()].into_iter().flat_map(Manifest::parse) {
        report(&HISTORY, &manifest);
    }
});
