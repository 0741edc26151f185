//! The real MCP filesystem and memory servers, which `.ci/gate` installs. Both lose one of two parallel changes.

use std::fs;
use std::path::Path;

use racemark::report::{Evidence, Kind};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::rig::Peer;
use crate::support::assert_has;

const TRIES: usize = 200;

struct Real {
    client: Peer,
    process: Child,
    folder: TempDir,
}

impl Real {
    /// With no `gate` flags, the connection is direct.
    async fn start(server: &str, gate: Option<&[&str]>) -> Self {
        let (folder, program) = (tempfile::tempdir().unwrap(), format!("mcp-server-{server}"));
        let mut command = Command::new(gate.map_or(&*program, |_| env!("CARGO_BIN_EXE_racemark")));
        if let Some(flags) = gate {
            command.arg("gate").args(flags).args(["--", &program]);
        }
        command.arg(folder.path()).current_dir(&folder).env("MEMORY_FILE_PATH", folder.path().join("memory.jsonl"));
        command.env("XDG_STATE_HOME", folder.path());
        let (mut client, process) = Peer::client_of(command.stderr(std::process::Stdio::null()));
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
        client.request("initialize", hello).await;
        client.success().await;
        client.say(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
        Self { client, process, folder }
    }

    async fn together(&mut self, tool: &str, calls: impl IntoIterator<Item = Value>) {
        let mut issued = 0;
        for arguments in calls {
            self.client.issue(tool, arguments).await;
            issued += 1;
        }
        for _ in 0..issued {
            self.client.success().await;
        }
    }

    async fn read(&mut self, path: &Path) {
        self.together("read_text_file", [json!({ "path": path })]).await;
    }

    /// Makes two changes at once. Returns whether one was lost.
    async fn loses_one(&mut self, server: &str, attempt: usize) -> bool {
        let marks = ["first", "second"].map(|which| format!("{which}-{attempt}."));
        let path =
            self.folder.path().join(if server == "memory" { "memory.jsonl".into() } else { format!("{attempt}.txt") });
        if server == "memory" {
            let create = |name| json!({ "entities": [{ "name": name, "entityType": "mark", "observations": [] }] });
            self.together("create_entities", marks.iter().map(create)).await;
        } else {
            fs::write(&path, "alpha\nbeta\n").unwrap();
            self.read(&path).await;
            let edit = |(old, new)| json!({ "path": path, "edits": [{ "oldText": old, "newText": new }] });
            self.together("edit_file", ["alpha", "beta"].into_iter().zip(&marks).map(edit)).await;
            self.read(&path).await;
        }
        let kept = fs::read_to_string(path).unwrap();
        !marks.iter().all(|mark| kept.contains(mark))
    }

    /// Stops at the first loss, and returns whether there was one.
    async fn ever_loses(&mut self, server: &str) -> bool {
        for attempt in 0..TRIES {
            if self.loses_one(server, attempt).await {
                return true;
            }
        }
        false
    }
}

#[tokio::test]
#[ignore = "needs the real MCP servers"]
async fn parallel_changes_are_lost_without_the_gate_and_never_with_it() {
    for server in ["filesystem", "memory"] {
        assert!(Real::start(server, None).await.ever_loses(server).await, "{server}");
        assert!(!Real::start(server, Some(&[])).await.ever_loses(server).await, "{server}");
    }
}

#[tokio::test]
#[ignore = "needs the real MCP servers"]
async fn what_observe_records_shows_the_race() {
    for (server, expected) in
        [("filesystem", (Kind::LostUpdate, Evidence::Proven)), ("memory", (Kind::WriteWrite, Evidence::Possible))]
    {
        let mut real = Real::start(server, Some(&["--mode", "observe", "--record", "calls.jsonl"])).await;
        assert!(real.ever_loses(server).await);
        real.client.hang_up();
        assert!(real.process.wait().await.unwrap().success());
        let report = crate::analysis::support::report(fs::read(real.folder.path().join("calls.jsonl")).unwrap(), "");
        assert_eq!((report.findings[0].kind, report.findings[0].evidence), expected);
    }
}

#[tokio::test]
#[ignore = "needs the real MCP servers"]
async fn a_file_is_replaced_only_by_an_agent_that_knows_what_it_holds() {
    let mut real = Real::start("filesystem", Some(&[])).await;
    let [stock, new] = ["stock.txt", "new.txt"].map(|name| real.folder.path().join(name));
    let write = |path: &Path, content: &str| json!({ "path": path, "content": content });
    real.together("write_file", [write(&new, "a\n")]).await;
    real.together("edit_file", [json!({ "path": new, "edits": [{ "oldText": "a", "newText": "b" }] })]).await;
    real.together("write_file", [write(&new, "c\n")]).await;

    fs::write(&stock, "100").unwrap();
    real.client.issue("write_file", write(&stock, "97")).await;
    assert_has(&real.client.error().await, &format!("Call read_text_file with {}", json!({ "path": stock })));
    real.read(&stock).await;
    fs::write(&stock, "95").unwrap();
    real.client.issue("write_file", write(&stock, "97")).await;
    assert_has(&real.client.error().await, "It was 100, and is now 95.");
    real.read(&stock).await;
    real.together("write_file", [write(&stock, "92")]).await;
    assert_eq!([stock, new].map(|path| fs::read_to_string(path).unwrap()), ["92", "c\n"]);
}
