//! `racemark serve` with no configuration.

use std::fs::{self, File};
use std::path::Path;

use crate::serve::app::{assert_has, eventually};
use crate::serve::process::{Server, racemark};
use crate::setup::support::made_recent;

async fn printed(folder: &Path, part: &str) -> String {
    eventually(async || Some(fs::read_to_string(folder.join("out")).unwrap()).filter(|out| out.contains(part))).await
}

/// The service, the variables that it gives an agent, and its sign-in link.
async fn serve(folder: &Path) -> (Server, [String; 3], String) {
    let mut command = racemark(&["serve", "--listen", "127.0.0.1:0"]);
    command
        .current_dir(folder)
        .stdout(File::create(folder.join("out")).unwrap())
        .stderr(File::create(folder.join("log")).unwrap());
    let server = Server { process: command.spawn().unwrap(), url: String::new() };
    let out = printed(folder, "racemark.toml").await;
    let word = |start: &str| out.split_whitespace().find_map(|word| word.strip_prefix(start)).unwrap().to_owned();
    let variables = ["ENDPOINT", "PROTOCOL", "HEADERS"].map(|name| word(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}=")));
    (server, variables, format!("http://{}", word("http://")))
}

#[tokio::test]
async fn it_prints_how_to_begin_and_then_the_first_race() {
    let folder = tempfile::tempdir().unwrap();
    let (server, [endpoint, protocol, header], link) = serve(folder.path()).await;
    assert!(endpoint.starts_with("http://127.0.0.1:") && protocol == "http/protobuf");
    assert!(!fs::read_to_string(folder.path().join("log")).unwrap().contains("WARN"));

    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let export = client.post(&endpoint).bearer_auth(header.strip_prefix("Authorization=Bearer%20").unwrap());
    let race = made_recent(&super::joined(&super::race()).to_string());
    assert_eq!(export.header("content-type", "application/json").body(race).send().await.unwrap().status(), 200);
    printed(folder.path(), "lost update on inventory").await;

    let signed_in = client.get(link).send().await.unwrap();
    let cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let page = client.get(endpoint.replace("v1/traces", "")).header("cookie", cookie).send().await.unwrap();
    assert_has(&page.text().await.unwrap(), "Found in new calls of ops-agent");

    for (args, expected) in [
        (&["investigate", "--resource", "SKU-42"][..], "lost update on inventory"),
        (&["doctor"], "\"ops-agent\": 12 tool calls"),
    ] {
        let output = racemark(args).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_has(&String::from_utf8_lossy(&output.stdout), expected);
    }

    drop(server);
    assert_eq!(serve(folder.path()).await.1[2], header, "the token is kept");
    #[cfg(unix)]
    for entry in walkdir::WalkDir::new(folder.path().join("racemark-data")) {
        let path = entry.unwrap().into_path();
        let mode = std::os::unix::fs::PermissionsExt::mode(&path.metadata().unwrap().permissions());
        assert!(mode & 0o077 == 0 || path.ends_with(".gitignore"), "{} is not private", path.display());
    }
}
