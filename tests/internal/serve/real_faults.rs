//! Real processes under real faults. `.ci/faults` gives them a PostgreSQL server and a small disk.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;
use wiremock::Request;

use super::app::{ACCESS_TOKEN, HEADLINE, STORY, World, assert_has, eventually, reply_to, text};
use super::doubles::pagerduty::{Incident, PagerDuty, alert};
use super::process::{Server, racemark};
use super::senders::{RAISED_AT, Webhook};
use super::upgrade::{opens_whole_and_sends_what_was_waiting, released_on_postgres};
use crate::outbound::doubles::{Answer, Double, Vendor};

const FAILURE_RATE: f64 = 0.3;
const MEAN_MILLIS_BETWEEN_KILLS: u64 = 1500;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn provided(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is set by .ci/faults"))
}

/// Half of its failures come after it has done what was asked.
struct Flaky {
    pagerduty: PagerDuty,
    dice: fastrand::Rng,
    failure_rate: f64,
}

impl Vendor for Flaky {
    fn settings(&self, url: &str) -> String {
        self.pagerduty.settings(url) + "requests_per_minute = 600000\n"
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let roll = self.dice.f64();
        if roll < self.failure_rate / 2.0 {
            return Answer::text(503, "not done");
        }
        let answer = self.pagerduty.answer(request);
        if roll < self.failure_rate { Answer::text(502, "done, but lost") } else { answer }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "kills real processes: run by .ci/faults"]
async fn one_process_on_sqlite() {
    ordeal(World::on_sqlite().await, 1, None).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run by .ci/faults"]
async fn three_replicas_on_postgres() {
    provided("RACEMARK_TEST_POSTGRES");
    ordeal(World::new().await, 3, Some(provided("RACEMARK_TEST_RESTART"))).await;
}

async fn ordeal(world: World, replicas: usize, restart_database: Option<String>) {
    let (incidents, kills, seed) = (setting("INCIDENTS", 200), setting("KILLS", 8), setting("SEED", 1));
    let incident = |number| {
        let alerts = vec![alert("oversold", RAISED_AT, json!({ "trace_id": STORY.overwriter }))];
        (format!("Q{number}"), Incident { alerts, ..Incident::default() })
    };
    let pagerduty = PagerDuty { incidents: (0..incidents).map(incident).collect(), ..PagerDuty::default() };
    let sink =
        Double::start(Flaky { pagerduty, dice: fastrand::Rng::with_seed(seed), failure_rate: FAILURE_RATE }).await;
    let config = world.usual_config().replace(&world.pagerduty.settings(), &sink.settings());

    let mut servers = Vec::new();
    for _ in 0..replicas {
        servers.push(Server::start(&world, &config, &[]).await);
    }
    let urls = Mutex::new(Vec::from_iter(servers.iter().map(|server| server.url.clone())));
    let (client, began) = (reqwest::Client::new(), Instant::now());

    // Like PagerDuty, it sends each again until it is acknowledged.
    let send = async |number: u64| {
        sleep(
            Duration::from_millis(MEAN_MILLIS_BETWEEN_KILLS * kills * number / incidents)
                .saturating_sub(began.elapsed()),
        )
        .await;
        for attempt in number as usize.. {
            let url = urls.lock().unwrap()[attempt % replicas].clone();
            let reply = Webhook::triggered(&format!("Q{number}")).request(&client, &url).send().await;
            if reply.is_ok_and(|reply| reply.status() == 202) {
                break;
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    let mayhem = async {
        let mut dice = fastrand::Rng::with_seed(seed);
        for kill in 0..kills {
            sleep(Duration::from_millis(dice.u64(..2 * MEAN_MILLIS_BETWEEN_KILLS))).await;
            let victim = dice.usize(..replicas);
            drop(servers.remove(victim));
            servers.insert(victim, Server::start(&world, &config, &[]).await);
            urls.lock().unwrap()[victim].clone_from(&servers[victim].url);
            if let Some(command) = restart_database.as_ref().filter(|_| kill == kills / 2) {
                assert!(tokio::process::Command::new(command).status().await.unwrap().success());
            }
        }
    };
    tokio::join!(stream::iter(0..incidents).for_each_concurrent(64, send), mayhem);

    // On a slow machine, few notes have been tried by the last kill.
    let lost_receipts =
        || sink.exchanges().into_iter().filter(|(ask, answer)| ask.method == "POST" && answer.status == 502).count();
    eventually(async || (lost_receipts() > 0).then_some(())).await;
    // Waits double, so the unluckiest of many notes would otherwise take a quarter of an hour.
    sink.vendor().failure_rate = 0.0;
    while !is_idle(&client, &servers[0]).await {
        assert!(began.elapsed() < Duration::from_mins(15), "the queue never empties");
        sleep(Duration::from_secs(1)).await;
    }

    for (id, incident) in &sink.vendor().pagerduty.incidents {
        assert_eq!(incident.notes.len(), 1, "{id}: {:#?}", incident.notes);
        assert_has(&incident.notes[0], HEADLINE);
    }
    let events = BTreeSet::from_iter(world.siem().iter().map(|event| event["metadata"]["uid"].to_string()));
    assert_eq!([events.len(), world.siem().len()], [incidents as usize; 2]);
    let lost_receipts = lost_receipts();
    println!(
        "{incidents} incidents, {kills} kills, {lost_receipts} lost receipts: one note each after {:?}",
        began.elapsed()
    );
}

async fn is_idle(client: &reqwest::Client, server: &Server) -> bool {
    let metrics = client.get(format!("{}/metrics", server.url)).send().await.unwrap().text().await.unwrap();
    show_empty_queues(&metrics)
}

fn show_empty_queues(metrics: &str) -> bool {
    let depths = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("racemark_queue_depth")));
    // A reply with no depths says nothing of the queue.
    !depths.is_empty() && depths.iter().all(|line| line.ends_with(" 0")) && metrics.contains("racemark_database_up 1")
}

#[test]
fn metrics_with_no_depths_are_not_taken_for_an_empty_queue() {
    let depths = ["", "racemark_queue_depth{queue=\"a\"} 10\n", "racemark_queue_depth{queue=\"a\"} 0\n"];
    assert_eq!(
        depths.map(|depths| show_empty_queues(&format!("{depths}racemark_database_up 1"))),
        [false, false, true]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run by .ci/faults"]
async fn readiness_follows_the_database() {
    let world = World::new().await;
    let server = Server::start(&world, &world.usual_config(), &[]).await;
    let status = async |route| reqwest::get(format!("{}{route}", server.url)).await.unwrap().status();
    let control =
        |action| assert!(Command::new(provided("RACEMARK_TEST_RESTART")).arg(action).status().unwrap().success());

    control("stop");
    assert_eq!([status("/readyz").await, status("/healthz").await], [503, 200]);
    let reply = Webhook::triggered("Q1").request(&reqwest::Client::new(), &server.url).send().await.unwrap();
    assert!(reply.status() == 503 && reply.headers().contains_key("retry-after"));
    control("start");
    eventually(async || (status("/readyz").await == 200).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs a small disk: run by .ci/faults"]
async fn a_full_disk_gives_503_and_never_a_false_202() {
    let (world, disk) = (World::on_sqlite().await, PathBuf::from(provided("RACEMARK_TEST_SMALL_DISK")));
    fs::write(disk.join("ballast"), vec![1; 6 << 20]).unwrap();
    let config = format!("database = 'sqlite://{}'\n{}", disk.join("racemark.db").display(), world.usual_config());
    let (server, client) = (Server::start(&world, &config, &[]).await, reqwest::Client::new());

    let post = async |number| Webhook::triggered(&format!("Q{number}")).post_with(&client, &server.url).await;
    let replies: Vec<(u16, Value)> = stream::iter(0..2000).map(post).buffered(16).collect().await;
    assert_eq!(BTreeSet::from_iter(replies.iter().map(|(status, _)| *status)), [202, 503].into());

    drop(server);
    fs::remove_file(disk.join("ballast")).unwrap();
    let server = Server::start(&world, &config, &[]).await;
    for (_, reply) in replies.iter().filter(|(status, _)| *status == 202) {
        let stored = client.get(format!("{}/v1/investigations/{}", server.url, text(&reply["id"])));
        assert_eq!(reply_to(stored.bearer_auth(ACCESS_TOKEN)).await.0, 200);
    }
    drop(server);
    fs::read_dir(disk).unwrap().for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
}

#[tokio::test]
#[ignore = "needs PgBouncer: run by .ci/faults"]
async fn through_pgbouncer_with_its_default_settings_an_incident_gets_its_note() {
    let mut world = World::settled().await;
    let (server, pooler) = (provided("RACEMARK_TEST_POSTGRES"), provided("RACEMARK_TEST_PGBOUNCER"));
    world.postgres = Some(world.postgres.unwrap().replace(&server, &pooler));
    let app = world.start("").await;
    app.investigate_incident().await;
    assert_has(&app.note(), HEADLINE);
    assert_eq!(app.audited("delivered").await.len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run by .ci/faults"]
async fn no_redaction_key_is_generated_in_postgres() {
    provided("RACEMARK_TEST_POSTGRES");
    let world = World::new().await;
    for command in ["serve", "doctor"] {
        let output = racemark(&[command, "--config"]).arg(world.write_config("[redaction]")).output().unwrap();
        assert!(!output.status.success());
        assert_has(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), "`key` under [redaction] must");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run by .ci/faults"]
async fn a_released_database_on_postgres() {
    let (world, mut database) = released_on_postgres().await;
    let world = opens_whole_and_sends_what_was_waiting(world).await;

    let stored_key =
        || sqlx::query_scalar::<_, String>("SELECT value FROM public.generated_keys WHERE name = 'redaction'");
    let key = stored_key().fetch_one(&mut database).await.unwrap();
    world.start(&format!("[redaction]\nkey = '{key}'")).await.stop().await;
    assert_eq!(stored_key().fetch_optional(&mut database).await.unwrap(), None);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run by .ci/faults"]
async fn a_released_database_on_postgres_has_its_findings_under_their_causes() {
    let (world, _connection) = super::upgrade::released_on_postgres().await;
    super::upgrade::findings_come_under_their_causes_and_are_erased(world).await;
}
