//! Clients that begin a request and never finish it.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::app::{TestApp, assert_has};

/// A guard against hanging, and no measure of speed.
const PATIENCE: Duration = Duration::from_secs(120);

const HALF_A_CHUNK: &str = "Transfer-Encoding: chunked\r\n\r\n9\r\n{";

async fn stall(app: &TestApp, start: &str) -> TcpStream {
    let mut connection = TcpStream::connect(app.url().trim_start_matches("http://")).await.unwrap();
    connection.write_all(start.as_bytes()).await.unwrap();
    connection
}

#[tokio::test]
async fn wherever_a_request_stalls_it_is_answered_and_its_connection_is_closed() {
    let app = TestApp::start("").await;
    let head = |line: &str| format!("{line} HTTP/1.1\r\nHost: racemark\r\n");
    let cases = [
        (head("POST /webhooks/pd"), 408),
        (head("GET /healthz") + "\r\n" + &head("GET /healthz"), 408),
        (head("POST /webhooks/pd") + "Content-Length: 9\r\n\r\n{", 408),
        (head("POST /webhooks/pd") + HALF_A_CHUNK, 408),
        (head("POST /sign-in") + HALF_A_CHUNK, 408),
        // These are answered without a look at the body.
        (head("POST /v1/changes") + HALF_A_CHUNK, 401),
        (head("POST /nowhere") + HALF_A_CHUNK, 404),
        (head("PUT /healthz") + HALF_A_CHUNK, 405),
        (head("GET /healthz") + HALF_A_CHUNK, 200),
    ];
    join_all(cases.iter().map(async |(start, status)| {
        let (mut connection, mut reply) = (stall(&app, start).await, String::new());
        let closed = timeout(PATIENCE, connection.read_to_string(&mut reply)).await;
        closed.unwrap_or_else(|_| panic!("it stays open after {start:?}")).unwrap();
        assert_has(&reply, &format!("HTTP/1.1 {status}"));
    }))
    .await;
}

#[tokio::test]
async fn a_thousand_stalled_clients_hold_up_nobody() {
    let app = TestApp::start("").await;
    let start = format!("POST /webhooks/pd HTTP/1.1\r\nHost: racemark\r\n{HALF_A_CHUNK}");
    let mut stalled = Vec::new();
    for _ in 0..1030 {
        stalled.push(stall(&app, &start).await);
    }
    let health = timeout(PATIENCE, app.request(Method::GET, "/healthz").send()).await.unwrap().unwrap();
    assert_eq!(health.status(), 200);

    let has_given_way = |connection: &&TcpStream| connection.try_read(&mut [0]).is_ok();
    assert!(stalled.iter().filter(has_given_way).count() < 6, "the answer waited for others to time out");
}
