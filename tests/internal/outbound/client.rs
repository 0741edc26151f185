//! The HTTP client's promises, which every source, model and sink inherits.

use std::num::NonZeroU32;
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use wiremock::Request;

use super::doubles::{Answer, Double, TOKEN, Vendor};
use super::scene::{at, client};
use crate::telemetry::clock::Clock;
use crate::vendors::http::{Api, Arrival, Auth, Budget, Failure, Reason};

const SECRET_PATH: &str = "/services/T000/B000/XXXXXXXX";

struct Agreeable;

impl Vendor for Agreeable {
    fn settings(&self, _: &str) -> String {
        String::new()
    }

    fn answer(&mut self, _: &Request) -> Answer {
        Answer::json(200, json!({"ok": true}))
    }
}

fn api_at(url: &str, clock: &Clock) -> Api {
    let base = format!("{url}{SECRET_PATH}").parse().expect("a valid URL");
    client(clock).api("Acme", &base).auth(Auth::Bearer(TOKEN.parse().expect("not empty")))
}

async fn failure_of(api: &Api) -> Failure {
    let failure = api.post(&["notes"]).json(&"hello").send().await.expect_err("the request fails");
    for private in [TOKEN, SECRET_PATH, "127.0.0.1"] {
        assert!(!format!("{failure:?}").contains(private), "{failure:?}");
    }
    failure
}

fn advice(failure: &Failure) -> (Reason, bool, Arrival) {
    (failure.reason, failure.retryable, failure.arrival)
}

#[tokio::test]
async fn each_status_says_whether_to_retry_and_what_may_have_happened() {
    let vendor = Double::start(Agreeable).await;
    let api = api_at(&vendor.url(), &Clock::system());
    for (status, expected) in [
        (400, (Reason::Rejected, false, Arrival::NotApplied)),
        (401, (Reason::Unauthorized, false, Arrival::NotApplied)),
        (402, (Reason::Billing, false, Arrival::NotApplied)),
        (404, (Reason::NotFound, false, Arrival::NotApplied)),
        (408, (Reason::Timeout, true, Arrival::Unknown)),
        (429, (Reason::Throttled, true, Arrival::NotApplied)),
        (501, (Reason::Rejected, false, Arrival::NotApplied)),
        (502, (Reason::Unavailable, true, Arrival::Unknown)),
        (529, (Reason::Unavailable, true, Arrival::Unknown)),
    ] {
        vendor.fail_next(Answer::text(status, &format!("no {TOKEN} for {SECRET_PATH} at {}", vendor.url())));
        let failure = failure_of(&api).await;
        assert_eq!(advice(&failure), expected, "{status}");
        assert_eq!(failure.message, format!("Acme answered {status}: no [secret] for [secret] at [url]"));
    }
    vendor.fail_next(Answer::text(500, "").header("x-should-retry", "false"));
    assert!(!failure_of(&api).await.retryable);
    assert!(!format!("{api:?}").contains(TOKEN));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (vendor, elsewhere) = (Double::start(Agreeable).await, Double::start(Agreeable).await);
    vendor.fail_next(Answer::text(307, "").header("location", &elsewhere.url()));
    assert_eq!(failure_of(&api_at(&vendor.url(), &Clock::system())).await.reason, Reason::Redirected);
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_reply_is_bounded_in_size_and_time() {
    let vendor = Double::start(Agreeable).await;
    let api = api_at(&vendor.url(), &Clock::system()).max_reply_bytes(100);
    vendor.fail_next(Answer::text(200, &"x".repeat(101)));
    assert_eq!(advice(&failure_of(&api).await), (Reason::TooLarge, false, Arrival::Unknown));

    vendor.fail_next(Answer::hang());
    let impatient = api.timeout(Duration::from_millis(50));
    assert_eq!(advice(&failure_of(&impatient).await), (Reason::Timeout, true, Arrival::Unknown));
}

#[tokio::test]
async fn a_refused_connection_is_known_not_to_have_arrived() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let api = api_at(&format!("http://{}", not_listening.local_addr().unwrap()), &Clock::system());
    assert_eq!(advice(&failure_of(&api).await), (Reason::Unreachable, true, Arrival::NotApplied));
}

#[tokio::test]
async fn a_connection_that_breaks_may_have_taken_effect() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let api = api_at(&format!("http://{}", listener.local_addr().unwrap()), &Clock::system());
    let break_off = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.read_u8().await.unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{").await.unwrap();
    };
    let (failure, ()) = tokio::join!(failure_of(&api), break_off);
    assert_eq!(advice(&failure), (Reason::Interrupted, true, Arrival::Unknown));
}

#[tokio::test]
async fn after_a_429_nothing_is_sent_until_the_vendor_allows() {
    let (vendor, clock, pause) = (Double::start(Agreeable).await, Clock::frozen_at(at(0)), Duration::from_secs(40));
    let api = api_at(&vendor.url(), &clock).budget(Budget::per_minute(NonZeroU32::MAX));
    vendor.fail_next(Answer::text(429, "").header("x-ratelimit-reset", "40"));
    for _ in 0..3 {
        assert_eq!(failure_of(&api).await.retry_after, Some(pause));
    }
    assert_eq!(vendor.requests().len(), 1);

    clock.advance(pause);
    assert_eq!(api.get(&[]).send().await.unwrap().body, br#"{"ok":true}"#);
}

#[tokio::test]
async fn text_cannot_add_a_header_or_change_the_path() {
    let vendor = Double::start(Agreeable).await;
    let api = api_at(&vendor.url(), &Clock::system());
    for request in [api.get(&["notes"]).header("from", "me\r\nx-admin: 1"), api.get(&["..", "users"])] {
        assert_eq!(request.send().await.unwrap_err().reason, Reason::BadRequest);
    }
    assert!(vendor.requests().is_empty());
}
