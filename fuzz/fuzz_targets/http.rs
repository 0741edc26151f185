//! Any URL, body and response, in the requests of two sessions.

#![no_main]

use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut parts = text.splitn(3, '\0');
    let [url, body, response] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let call = |(start, (session, method))| {
        let args = json!({"method": method, "url": url, "headers": [body], "body": body});
        json!({"session": session, "tool": "http_request", "args": args, "result": response, "start_s": start})
    };
    let requests = [("a", "GET"), ("b", "PUT"), ("a", "PATCH"), ("b", "POST"), ("b", "POST"), ("a", "GET")];
    racemark_fuzz::check_all_are_reviewed(&Vec::from_iter((1..).zip(requests).map(call)));
});
