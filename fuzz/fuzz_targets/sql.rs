//! Any text as SQL and as its result, run by two sessions at once.

#![no_main]

use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (statement, result) = text.split_once('\0').unwrap_or((text, "UPDATE 1"));
    let call = |session, start, query, result| json!({"session": session, "tool": "run_sql", "args": {"query": query, "params": [7, "a"]}, "result": result, "start_s": start});
    racemark_fuzz::check_all_are_reviewed(&[
        call("a", 1, "SELECT n FROM t WHERE id = 7", result),
        call("b", 2, statement, result),
        call("a", 3, "UPDATE t SET n = 2 WHERE id = 7", result),
        call("a", 4, statement, result),
    ]);
});
