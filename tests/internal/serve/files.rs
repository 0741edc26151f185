//! The files that the service writes are private, and the redaction key is not in the database.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::app::{TestApp, World, assert_has, text};
use super::process::racemark;
use super::upgrade::{RELEASED_KEY, released_on_sqlite};

const FILES: [&str; 5] = ["racemark.db", "racemark.db-wal", "racemark.db-shm", "racemark.db.key", "findings.jsonl"];

fn mode(world: &World, name: &str) -> String {
    format!("{:o}", world.path(name).metadata().unwrap().permissions().mode() & 0o777)
}

fn set_mode(world: &World, name: &str, mode: u32) {
    fs::set_permissions(world.path(name), Permissions::from_mode(mode)).unwrap();
}

fn database_holds(world: &World, key: &str) -> bool {
    let bytes = ["racemark.db", "racemark.db-wal"].map(|name| fs::read(world.path(name)).unwrap_or_default());
    String::from_utf8_lossy(&bytes.concat()).contains(key)
}

fn key(world: &World) -> String {
    fs::read_to_string(world.path("racemark.db.key")).unwrap().trim().to_owned()
}

async fn pseudonym(app: &TestApp) -> String {
    let investigation = app.investigate_anomaly(json!({ "service": "ada@customer.example" })).await;
    text(&investigation["service"]).to_owned()
}

#[tokio::test]
async fn new_files_are_private_and_so_become_those_that_were_open_to_everyone() {
    let app = World::on_sqlite().await.start("").await;
    app.investigate_incident().await;
    assert_eq!(FILES.map(|name| mode(&app, name)), ["600"; 5]);

    FILES.iter().for_each(|name| set_mode(&app, name, 0o644));
    let _next = app.another_replica().await;
    assert_eq!(FILES.map(|name| mode(&app, name)), ["600"; 5]);
}

#[tokio::test]
async fn a_findings_file_that_was_shared_with_a_group_stays_so() {
    let world = World::on_sqlite().await;
    fs::write(world.path("findings.jsonl"), "").unwrap();
    set_mode(&world, "findings.jsonl", 0o640);
    let app = world.start("").await;
    app.investigate_incident().await;
    assert_eq!((mode(&app, "findings.jsonl").as_str(), app.siem().len()), ("640", 1));
}

#[tokio::test]
async fn a_generated_key_is_kept_beside_the_database_and_outlasts_a_restart() {
    let app = World::on_sqlite().await.start("").await;
    let before = pseudonym(&app).await;
    assert_has(&before, "[email:");
    assert!(!database_holds(&app, &key(&app)));
    assert_eq!(pseudonym(&app.stop().await.start("").await).await, before);
}

#[tokio::test]
async fn the_key_in_a_released_database_moves_out_even_if_another_is_configured() {
    for more in ["", "[redaction]\nkey = 'sixteen bytes or more'"] {
        let world = released_on_sqlite().await;
        assert!(database_holds(&world, RELEASED_KEY));
        let app = world.start(more).await;
        assert_eq!((key(&app).as_str(), database_holds(&app, RELEASED_KEY)), (RELEASED_KEY, false));
    }
}

#[tokio::test]
async fn an_empty_key_file_is_refused_by_name() {
    let world = World::on_sqlite().await;
    fs::write(world.path("racemark.db.key"), "\n").unwrap();
    let output = racemark(&["serve", "--config"]).arg(world.write_config("")).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_has(&String::from_utf8_lossy(&output.stderr), "racemark.db.key cannot be used: it is empty");
}
