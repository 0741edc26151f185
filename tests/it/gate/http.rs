//! Streamable HTTP, in front of a double that checks the mirrored headers as a server must.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use super::rig::{count, done};
use crate::support::assert_has;
use crate::support::header;
use crate::support::process::racemark;

const PROGRESS: &str = ": ping\r\n\r\ndata: {\"method\":\"notifications/progress\"}\r\n\r\n";

pub async fn shop() -> MockServer {
    let (server, stock) = (MockServer::builder().start().await, std::sync::Mutex::new(100));
    let respond = move |request: &Request| {
        let body: Value = request.body_json().unwrap_or_default();
        let (params, mut stock) = (&body["params"], stock.lock().unwrap());
        let sku = params["arguments"]["sku"].as_str();
        let mirrored = ["mcp-method", "mcp-name", "mcp-param-sku"].map(|name| header(request, name));
        let result = match params["name"].as_str() {
            _ if header(request, "authorization") != Some("Bearer t") => {
                return ResponseTemplate::new(401).insert_header("www-authenticate", "Bearer").set_body_string("who?");
            }
            _ if request.method == "DELETE" => return ResponseTemplate::new(307).insert_header("location", "/mcp/"),
            name if mirrored != [body["method"].as_str(), name, sku] => return ResponseTemplate::new(400),
            None => json!({ "tools": [tool("get_stock", true), tool("set_stock", false)] }),
            Some("get_stock") => count(*stock),
            Some(_) => {
                *stock = params["arguments"]["count"].as_u64().unwrap() as u32;
                done()
            }
        };
        let response = json!({ "jsonrpc": "2.0", "id": body["id"], "result": result });
        ResponseTemplate::new(200).set_body_raw(format!("{PROGRESS}data: {response}\r\n\r\n"), "text/event-stream")
    };
    Mock::given(wiremock::matchers::path("/mcp")).respond_with(respond).mount(&server).await;
    server
}

fn tool(name: &str, read_only: bool) -> Value {
    let mut properties = json!({ "sku": { "type": "string", "x-mcp-header": "Sku" } });
    if !read_only {
        properties["count"] = json!({ "type": "integer" });
    }
    json!({ "name": name, "inputSchema": { "properties": properties }, "annotations": { "readOnlyHint": read_only } })
}

pub struct Gate {
    pub url: String,
    _process: Child,
}

impl Gate {
    pub async fn before(upstream: &str, flags: &[&str]) -> Self {
        let mut command = Command::from(racemark(&["gate", "--listen", "127.0.0.1:0", "--upstream", upstream]));
        let mut process = command.args(flags).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(process.stderr.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
        Self { url: line.split_once("listening on ").unwrap().1.to_owned(), _process: process }
    }

    fn request(&self, method: &str, session: &str) -> reqwest::RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        client.request(method.parse().unwrap(), format!("{}/mcp?session={session}", self.url))
    }

    fn call(&self, session: &str, tool: &str, count: Option<u32>) -> reqwest::RequestBuilder {
        let params = json!({ "name": tool, "arguments": { "sku": "A", "count": count } });
        let request = self.request("POST", session).header("mcp-method", "tools/call").header("mcp-name", tool);
        request.header("mcp-param-sku", "A").json(&json!({ "id": 1, "method": "tools/call", "params": params }))
    }

    async fn says(&self, session: &str, tool: &str, count: Option<u32>) -> String {
        self.call(session, tool, count).bearer_auth("t").send().await.unwrap().text().await.unwrap()
    }
}

#[tokio::test]
async fn each_session_has_its_own_reads_and_events_pass_as_they_are() {
    let shop = shop().await;
    let gate = Gate::before(&format!("{}/mcp", shop.uri()), &[]).await;
    let response = json!({ "jsonrpc": "2.0", "id": 1, "result": count(100) });
    assert_eq!(gate.says("ann", "get_stock", None).await, format!("{PROGRESS}data: {response}\r\n\r\n"));
    assert_has(&gate.says("bob", "set_stock", Some(95)).await, "You have not read");

    gate.says("bob", "get_stock", None).await;
    assert_has(&gate.says("bob", "set_stock", Some(95)).await, r#"\"ok\":true"#);
    assert_has(&gate.says("ann", "set_stock", Some(97)).await, "has changed since you read it");
    assert_has(&gate.says("ann", "get_stock", None).await, "95");
    assert_has(&gate.says("ann", "set_stock", Some(92)).await, r#"\"ok\":true"#);
}

#[tokio::test]
async fn the_servers_refusals_are_relayed_and_the_gates_own_name_their_cause() {
    let shop = shop().await;
    let (gate, orphan) =
        (Gate::before(&format!("{}/mcp", shop.uri()), &[]).await, Gate::before("http://127.0.0.1:1", &[]).await);
    for (request, status, part) in [
        (gate.call("a", "get_stock", None), 401, "who?"),
        (gate.request("GET", "a"), 401, "www-authenticate"),
        (gate.request("DELETE", "a").bearer_auth("t"), 502, "give its final address"),
        (gate.request("GET", "a").header("host", "rebound.example"), 403, "only loopback names"),
        (orphan.call("a", "get_stock", None), 200, "the connection to the server failed"),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status, "{part}");
        assert_has(&format!("{:?}{}", response.headers().clone(), response.text().await.unwrap()), part);
    }
}
