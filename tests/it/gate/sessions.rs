//! Streamable HTTP with a server that the test plays: who a client is, and what a dropped connection means.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::http::{Gate, shop};
use super::rig::{STOCK, count, done};
use crate::support::assert_has;

const WROTE: &str = r#"\"ok\":true"#;

fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

fn message(id: u32, tool: &str, arguments: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": tool, "arguments": arguments } })
}

/// A call to the shop, which checks its headers.
fn call(gate: &Gate, client: &Client, tool: &str, count: Option<u32>) -> RequestBuilder {
    let request = client.post(format!("{}/mcp", gate.url)).bearer_auth("t").header("mcp-method", "tools/call");
    let request = request.header("mcp-name", tool).header("mcp-param-sku", "A");
    request.json(&message(1, tool, json!({ "sku": "A", "count": count })))
}

async fn text(request: RequestBuilder) -> String {
    request.send().await.unwrap().text().await.unwrap()
}

/// Both read 100, and Bob writes 95 and reads it. Ann's 97 must not pass on the strength of that.
async fn race(ann: impl Fn(&str, Option<u32>) -> RequestBuilder, bob: impl Fn(&str, Option<u32>) -> RequestBuilder) {
    text(ann("get_stock", None)).await;
    assert_has(&text(bob("set_stock", Some(95))).await, "You have not read");
    text(bob("get_stock", None)).await;
    assert_has(&text(bob("set_stock", Some(95))).await, WROTE);
    text(bob("get_stock", None)).await;
    assert_has(&text(ann("set_stock", Some(97))).await, "has changed since you read it");
}

#[tokio::test]
async fn each_handshake_gets_a_session_of_its_own_that_the_server_never_sees() {
    let shop = shop().await;
    let gate = Gate::before(&format!("{}/mcp", shop.uri()), &[]).await;
    let endpoint = format!("{}/mcp", gate.url);
    let handshake = async || {
        let request = client().post(&endpoint).bearer_auth("t").header("mcp-method", "initialize");
        let response = request.json(&json!({ "id": 0, "method": "initialize" })).send().await.unwrap();
        response.headers()["mcp-session-id"].clone()
    };
    let (ann, bob, shared) = (handshake().await, handshake().await, client());
    race(
        |tool, count| call(&gate, &shared, tool, count).header("mcp-session-id", &ann),
        |tool, count| call(&gate, &shared, tool, count).header("mcp-session-id", &bob),
    )
    .await;
    assert_eq!(shared.delete(&endpoint).header("mcp-session-id", &ann).send().await.unwrap().status(), 200);
    assert!(shop.received_requests().await.unwrap().iter().all(|it| !it.headers.contains_key("mcp-session-id")));
}

#[tokio::test]
async fn with_no_handshake_a_client_is_known_by_its_cookie() {
    let shop = shop().await;
    let gate = Gate::before(&format!("{}/mcp", shop.uri()), &[]).await;
    let cookie = async || {
        let response = call(&gate, &client(), "set_stock", Some(1)).send().await.unwrap();
        format!("theme=dark; {}", response.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap())
    };
    let (ann, bob) = (cookie().await, cookie().await);
    race(
        |tool, count| call(&gate, &client(), tool, count).header("cookie", &ann),
        |tool, count| call(&gate, &client(), tool, count).header("cookie", &bob),
    )
    .await;
    assert_eq!(shop.received_requests().await.unwrap().last().unwrap().headers["cookie"], "theme=dark");
}

#[tokio::test]
async fn with_no_cookie_a_client_is_known_by_its_connection_unless_a_proxy_shares_that() {
    let shop = shop().await;
    let gate = Gate::before(&format!("{}/mcp", shop.uri()), &[]).await;
    let (ann, bob, proxy) = (client(), client(), client());
    race(|tool, count| call(&gate, &ann, tool, count), |tool, count| call(&gate, &bob, tool, count)).await;

    text(call(&gate, &proxy, "get_stock", None).header("x-forwarded-for", "127.0.0.1")).await;
    let refusal = text(call(&gate, &proxy, "set_stock", Some(1)).header("x-forwarded-for", "127.0.0.1")).await;
    assert_has(&refusal, "?session=NAME");
}

/// A gate on protocol 2025-11-25, whose server the test plays a request at a time.
struct Played {
    gate: Gate,
    server: TcpListener,
}

struct Received {
    head: String,
    body: Value,
    connection: BufReader<TcpStream>,
}

impl Played {
    async fn start() -> Self {
        let (server, manifest) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&manifest, STOCK).unwrap();
        let upstream = format!("http://{}/mcp", server.local_addr().unwrap());
        let played =
            Self { gate: Gate::before(&upstream, &["--manifest", manifest.path().to_str().unwrap()]).await, server };
        let listing = played.send(json!({ "id": 0, "method": "tools/list" }));
        let tools = ["get", "set", "add", "mail"].map(|name| json!({ "name": name }));
        played.receive().await.answer(json!({ "tools": tools })).await;
        listing.await.unwrap();
        played
    }

    fn send(&self, message: Value) -> JoinHandle<String> {
        let request = client().post(format!("{}/mcp?session=a", self.gate.url));
        tokio::spawn(text(request.header("mcp-protocol-version", "2025-11-25").json(&message)))
    }

    async fn receive(&self) -> Received {
        let (mut connection, mut head) = (BufReader::new(self.server.accept().await.unwrap().0), String::new());
        while connection.read_line(&mut head).await.unwrap() > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        connection.read_exact(&mut body).await.unwrap();
        Received { head, body: serde_json::from_slice(&body).unwrap_or_default(), connection }
    }
}

impl Received {
    async fn answer(self, result: Value) {
        let response = json!({ "jsonrpc": "2.0", "id": self.body["id"], "result": result });
        self.reply("application/json", &response.to_string()).await;
    }

    async fn reply(mut self, media_type: &str, body: &str) {
        let response = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: {media_type}\r\n\r\n{body}");
        self.connection.write_all(response.as_bytes()).await.unwrap();
    }
}

#[tokio::test]
async fn a_dropped_connection_cancels_nothing_and_its_retry_is_refused_once() {
    let played = Played::start().await;
    let add = |id, by: u32| message(id, "add", json!({ "sku": "A", "by": by }));
    let dropped = played.send(add(1, 1));
    let running = played.receive().await;
    dropped.abort();
    let next = played.send(add(2, 2));
    // A cancelled call would have let reads through by now.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    assert_has(&played.send(add(3, 1)).await.unwrap(), "may have taken effect");

    let other = played.send(message(4, "mail", json!({ "to": "C" })));
    let mail = played.receive().await;
    assert_eq!(mail.body["id"], 4);
    mail.answer(done()).await;
    other.await.unwrap();

    running.answer(done()).await;
    played.receive().await.answer(done()).await;
    assert_has(&next.await.unwrap(), WROTE);
}

#[tokio::test]
async fn a_stream_that_breaks_off_is_resumed_and_its_read_counts() {
    let played = Played::start().await;
    let read = played.send(message(1, "get", json!({ "sku": "A" })));
    played.receive().await.reply("text/event-stream", "id: 7\nretry: 10\ndata:\n\n").await;
    let resumed = played.receive().await;
    assert!(resumed.head.starts_with("GET ") && resumed.head.contains("last-event-id: 7\r\n"), "{}", resumed.head);
    resumed.reply("text/event-stream", &format!("data: {}\n\n", json!({ "id": 1, "result": count(100) }))).await;
    assert_has(&read.await.unwrap(), "100");

    let write = played.send(message(2, "set", json!({ "sku": "A", "count": 97 })));
    for _ in 0..2 {
        played.receive().await.answer(count(95)).await;
    }
    assert_has(&write.await.unwrap(), "It was 100, and is now 95.");
}

#[tokio::test]
async fn an_error_about_no_request_has_no_id() {
    let played = Played::start().await;
    let response = played.send(json!([message(1, "add", json!({}))])).await.unwrap();
    let response: Value = serde_json::from_str(&response).unwrap();
    assert_eq!((response.get("id"), &response["error"]["code"]), (None, &json!(-32600)));
}
