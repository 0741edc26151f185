//! The built-in store under real faults. `.ci/faults` gives them a PostgreSQL server and a small disk.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;

use super::shop::{assert_each_damaged_record_once, shuffled};
use super::{INGEST_TOKEN, config};
use crate::outbound::scene::Run;
use crate::serve::app::{World, eventually};
use crate::serve::process::Server;

fn export(server: &Server, request: &Value) -> impl Future<Output = reqwest::Result<reqwest::Response>> + use<> {
    reqwest::Client::new().post(format!("{}/v1/traces", server.url)).bearer_auth(INGEST_TOKEN).json(request).send()
}

async fn metrics(server: &Server) -> String {
    reqwest::get(format!("{}/metrics", server.url)).await.unwrap().text().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "kills real processes, and needs the shop's recordings: run by .ci/faults"]
async fn the_shop_survives_a_kill_on_sqlite() {
    send_with_a_kill(World::on_sqlite().await, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and the shop's recordings: run by .ci/faults"]
async fn the_shop_survives_a_kill_on_two_replicas() {
    let world = World::new().await;
    assert!(world.postgres.is_some(), "RACEMARK_TEST_POSTGRES is set by .ci/faults");
    send_with_a_kill(world, 2).await;
}

async fn send_with_a_kill(world: World, replicas: usize) {
    // Only so that the second look at each trace does not keep the test waiting.
    let config = config(&world) + "[investigation]\nsettle = '25s'";
    let mut servers = Vec::new();
    for _ in 0..replicas {
        servers.push(Server::start(&world, &config, &[]).await);
    }
    let requests = shuffled(200, false, 1);
    for (place, request) in requests.iter().enumerate() {
        let replica = place % replicas;
        if place == requests.len() / 2 {
            // With a request on its way, and a check that may be under way.
            let in_flight = tokio::spawn(export(&servers[replica], request));
            tokio::time::sleep(Duration::from_millis(60)).await;
            drop(servers.remove(replica));
            in_flight.await.unwrap().ok();
            servers.insert(replica, Server::start(&world, &config, &[]).await);
        }
        assert_eq!(export(&servers[replica], request).await.unwrap().status(), 200);
    }
    // A trace whose calls had not come yet waits an hour to be deleted, so the queue itself does not empty.
    let soon = || chrono::Utc::now().timestamp_millis() + 60_000;
    eventually(async || (world.rows_in(&format!("jobs WHERE due_at < {}", soon())).await == 0).then_some(())).await;
    assert_each_damaged_record_once(&world);
    let spans = requests.iter().map(|request| request["resourceSpans"].as_array().unwrap().len() as i64).sum::<i64>();
    assert_eq!(world.rows_in("spans").await, spans);
    for server in &servers {
        assert!(!metrics(server).await.contains("racemark_check_seconds_count 0"), "a replica checked nothing");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a small disk: run by .ci/faults"]
async fn a_full_disk_gives_503_and_never_a_false_200() {
    let disk = PathBuf::from(env::var("RACEMARK_TEST_SMALL_DISK").expect("it is set by .ci/faults")).join("otlp");
    let world = World::on_sqlite().await;
    fs::create_dir(&disk).unwrap();
    let config = format!("database = 'sqlite://{}'\n{}", disk.join("racemark.db").display(), config(&world));
    let server = Server::start(&world, &config, &[]).await;

    let request = |number| Run::new(number, "a", 0).calls("get", "k".into(), "words ".repeat(5000).into()).otlp();
    let (mut acknowledged, mut refusals) = (Vec::new(), 0);
    for number in 1..2000 {
        let reply = export(&server, &request(number)).await.unwrap();
        match reply.status().as_u16() {
            200 => acknowledged.push(number),
            status => {
                assert_eq!((status, reply.headers()["retry-after"].as_bytes()), (503, &b"1"[..]));
                refusals += 1;
            }
        }
        if refusals == 10 {
            break;
        }
    }
    assert!(refusals == 10 && !acknowledged.is_empty());

    drop(server);
    for file in ["racemark.db", "racemark.db-wal"] {
        fs::copy(disk.join(file), world.path(file)).unwrap();
    }
    fs::remove_dir_all(disk).unwrap();
    for number in acknowledged {
        assert_eq!(world.rows_in(&format!("spans WHERE trace_id = '{}'", Run::trace_id(number))).await, 2);
    }
}
