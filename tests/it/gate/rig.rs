//! A gate whose client and server are both played by the test, a message at a time.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use crate::support::process::racemark;
use crate::support::{assert_has, eventually, text};

pub const STOCK: &str = r#"
    tools.get = { op = "read", resource = "stock/{args.sku}", value = "result.count" }
    tools.set = { op = "update", resource = "stock/{args.sku}", value = "args.count" }
    tools.put = { op = "update", resource = "stock/{args.sku}", value = "args.count", upsert = true }
    tools.add = { op = "update", resource = "stock/{args.sku}", delta = "args.by" }
    tools.swap = { op = "update", resource = "stock/{args.skus}", patch = true, blind = true }
    tools.mail = { op = "send", resource = "mail/{args.to}" }
    tools.fetch = { op = "read", resource = "doc/{args.id}", version = "result.etag" }
    tools.save = { op = "update", resource = "doc/{args.id}", patch = true, version = "args.if_match.etag" }
"#;

/// One end of a stdio connection.
pub struct Peer {
    input: Lines<BufReader<Box<dyn AsyncRead + Unpin>>>,
    output: Box<dyn AsyncWrite + Unpin>,
    last_id: u64,
}

impl Peer {
    fn new(input: impl AsyncRead + Unpin + 'static, output: impl AsyncWrite + Unpin + 'static) -> Self {
        let input: Box<dyn AsyncRead + Unpin> = Box::new(input);
        Self { input: BufReader::new(input).lines(), output: Box::new(output), last_id: 0 }
    }

    pub fn client_of(command: &mut Command) -> (Self, Child) {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        (Self::new(child.stdout.take().unwrap(), child.stdin.take().unwrap()), child)
    }

    pub async fn say(&mut self, line: impl ToString) {
        let line = line.to_string() + "\n";
        let written = tokio::time::timeout(Duration::from_secs(60), self.output.write_all(line.as_bytes()));
        written.await.expect("the other end reads").unwrap();
    }

    pub fn hang_up(&mut self) {
        self.output = Box::new(tokio::io::sink());
    }

    pub async fn line(&mut self) -> Option<String> {
        tokio::time::timeout(Duration::from_secs(60), self.input.next_line()).await.expect("a message comes").unwrap()
    }

    pub async fn hear(&mut self) -> Value {
        serde_json::from_str(&self.line().await.expect("the other end is still there")).unwrap()
    }

    pub async fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.say(json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params })).await;
        self.last_id
    }

    pub async fn issue(&mut self, tool: &str, arguments: Value) -> u64 {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    /// The next message, which must be a call of this tool.
    pub async fn expect(&mut self, tool: &str) -> Value {
        let call = self.hear().await;
        assert_eq!(call["params"]["name"], tool, "{call}");
        call
    }

    pub async fn answer(&mut self, request: &Value, result: Value) {
        self.say(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })).await;
    }

    /// Takes a call and answers it. Returns its arguments.
    pub async fn serve(&mut self, tool: &str, result: Value) -> Value {
        let mut call = self.expect(tool).await;
        self.answer(&call, result).await;
        call["params"]["arguments"].take()
    }

    /// The next message, which must be a tool error. Returns its text.
    pub async fn error(&mut self) -> String {
        let result = self.hear().await["result"].take();
        assert_eq!(result["isError"], true, "{result}");
        text(&result["content"][0]["text"]).to_owned()
    }

    pub async fn success(&mut self) -> Value {
        let response = self.hear().await;
        assert!(response["result"].is_object() && response["result"]["isError"] != true, "{response}");
        response
    }
}

pub fn returns(value: Value) -> Value {
    json!({ "content": [{ "type": "text", "text": value.to_string() }] })
}

pub fn count(count: u32) -> Value {
    returns(json!({ "count": count }))
}

pub fn done() -> Value {
    returns(json!({ "ok": true }))
}

pub fn fails(why: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": why }], "isError": true })
}

pub struct Rig {
    pub client: Peer,
    pub server: Peer,
    pub process: Child,
    folder: TempDir,
}

impl Rig {
    pub async fn start(flags: &[&str]) -> Self {
        Self::with(STOCK, flags, &[]).await.listing(json!([])).await
    }

    pub async fn with(manifest: &str, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::write(path("manifest.toml"), manifest).unwrap();
        assert!(Command::new("mkfifo").args([path("in"), path("out")]).status().await.unwrap().success());
        let input = pipe::OpenOptions::new().open_receiver(path("in")).unwrap();

        let mut gate = Command::from(racemark(&["gate", "--manifest", "manifest.toml"]));
        gate.args(flags).args(["--", "/bin/sh", "-c", "exec 3>in; cat out 3>&- & exec cat >&3"]);
        gate.env("XDG_STATE_HOME", folder.path());
        gate.envs(variables.iter().copied()).env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&folder);
        let (client, process) = Peer::client_of(gate.stderr(File::create(path("log")).unwrap()));
        let output = eventually(async || pipe::OpenOptions::new().open_sender(path("out")).ok()).await;
        Self { client, server: Peer::new(input, output), process, folder }
    }

    /// Lists these tools, and those of [`STOCK`].
    pub async fn listing(mut self, mut tools: Value) -> Self {
        let names = ["get", "set", "put", "add", "swap", "mail", "fetch", "save"];
        tools.as_array_mut().unwrap().extend(names.map(|name| json!({ "name": name })));
        self.client.request("tools/list", json!({})).await;
        let request = self.server.hear().await;
        self.server.answer(&request, json!({ "tools": tools })).await;
        self.client.success().await;
        self
    }

    /// A call that goes straight through. Returns the arguments that the server got.
    pub async fn passes(&mut self, tool: &str, arguments: Value, result: Value) -> Value {
        self.client.issue(tool, arguments).await;
        let arguments = self.server.serve(tool, result.clone()).await;
        assert_eq!(self.client.hear().await["result"], result);
        arguments
    }

    pub async fn reads(&mut self, sku: &str, stock: u32) {
        self.passes("get", json!({ "sku": sku }), count(stock)).await;
    }

    pub async fn sets(&mut self, sku: &str, stock: u32) {
        self.client.issue("set", json!({ "sku": sku, "count": stock })).await;
    }

    /// Serves a replace as the gate makes it: the read before, the write, and the read after.
    pub async fn serves_replace(&mut self, tool: &str, before: Value, after: u32) {
        self.server.serve("get", before).await;
        assert_eq!(self.server.serve(tool, done()).await["count"], after);
        self.server.serve("get", count(after)).await;
        self.client.success().await;
    }

    pub async fn is_refused(&mut self, parts: &[&str]) {
        let refusal = self.client.error().await;
        parts.iter().for_each(|part| assert_has(&refusal, part));
        self.server_got_nothing().await;
    }

    /// Shows that, with no clock: a message sent now is the next to arrive.
    pub async fn server_got_nothing(&mut self) {
        let marker = json!({ "jsonrpc": "2.0", "method": "notifications/marker" });
        self.client.say(&marker).await;
        assert_eq!(self.server.hear().await, marker);
    }

    pub async fn end(&mut self) {
        self.client.hang_up();
        assert_eq!(self.server.line().await, None);
        self.server.hang_up();
        assert!(self.process.wait().await.unwrap().success(), "{}", self.file("log"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}
