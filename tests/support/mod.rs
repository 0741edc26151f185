//! What both test binaries use.

pub mod manual;
pub mod process;

use std::time::Duration;

use serde_json::Value;
use wiremock::Request;

/// A guard against hanging, and no measure of speed.
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn eventually<T>(probe: impl AsyncFn() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.expect("what the test waits for happens")
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}
