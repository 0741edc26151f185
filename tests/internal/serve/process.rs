//! The binary itself: `demo`, `serve` with its signals and telemetry, and `audit`.

use std::fs;
use std::process::Command;

use chrono::{TimeDelta, Utc};
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use serde_json::{Value, json};
use wiremock::matchers::{method, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::app::{HEADLINE, INCIDENT, TestApp, World, assert_has, count, eventually, text};
use super::senders::{STANDARD_SECRET, Webhook};
use crate::outbound::doubles::models::{Conduct, OpenAi, RECOMMENDATION};
use crate::outbound::doubles::{Answer, Double, TOKEN};
pub use crate::support::process::{Server, racemark};

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn audit(world: &World, args: &[&str]) -> Vec<Value> {
    let log = stdout_of(racemark(&["audit", "--config"]).arg(world.path("racemark.toml")).args(args));
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

impl Server {
    pub async fn start(world: &World, config: &str, variables: &[(&str, &str)]) -> Self {
        Self::with_config(&world.write_config(config), variables).await
    }

    #[cfg(unix)]
    fn terminate(mut self) {
        stdout_of(Command::new("sh").args(["-c", &format!("kill -TERM {}", self.process.id())]));
        assert!(self.process.wait().unwrap().success());
    }
}

/// Starts again once the leases of the process that was killed have expired, and finishes its work.
async fn recover(world: World) -> TestApp {
    let app = world.start("").await;
    app.advance((Utc::now() + TimeDelta::seconds(15) - app.now()).to_std().unwrap_or_default()).await;
    app.run_to_the_end().await;
    app
}

pub fn log(world: &World) -> String {
    fs::read_to_string(world.path("log")).unwrap()
}

async fn logged(world: &World, part: &str) {
    eventually(async || log(world).contains(part).then_some(())).await;
}

#[test]
fn the_demo_shows_the_note_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let output = stdout_of(racemark(&["demo", "--once"]).current_dir(&folder).env("TMPDIR", folder.path()));
    for part in [
        HEADLINE,
        "read 100",
        "wrote 95",
        "wrote 97",
        "92",
        "names one trace, f7083bf0",
        "turns up 70fbef25",
        "\"Lost updates\"",
    ] {
        assert_has(&output, part);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[tokio::test]
async fn a_process_that_is_killed_while_posting_leaves_one_note() {
    let world = World::new().await;
    world.pagerduty.vendor().accept_next_but_answer = Some(Answer::hang());
    let server = Server::start(&world, &world.usual_config(), &[]).await;
    let id = Webhook::triggered(INCIDENT).post(&server.url).await.1["id"].clone();
    eventually(async || world.notes_on(INCIDENT).pop()).await;
    drop(server);

    let app = recover(world).await;
    assert_has(&app.note(), HEADLINE);
    assert_eq!((count(&app.pagerduty, "POST", "/notes"), app.siem().len()), (1, 1));
    assert_eq!(app.investigation(text(&id)).await["deliveries"][0]["state"], "delivered");
}

#[tokio::test]
async fn a_process_that_is_killed_while_investigating_loses_nothing() {
    let world = World::new().await;
    world.tempo.fail_when(|_| true, Answer::hang());
    let server = Server::start(&world, &world.usual_config(), &[]).await;
    assert_eq!(Webhook::triggered(INCIDENT).post(&server.url).await.0, 202);
    eventually(async || world.tempo.requests().pop()).await;
    drop(server);

    world.tempo.recover();
    let app = recover(world).await;
    assert_has(&app.note(), HEADLINE);
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_lets_the_work_in_hand_finish() {
    let (world, model) = (World::new().await, Double::start(OpenAi::that([Conduct::Hangs])).await);
    let config = format!("{}[models.default]\n{}deadline = '2s'", world.usual_config(), model.settings());
    let server = Server::start(&world, &config, &[]).await;
    Webhook::triggered(INCIDENT).post(&server.url).await;
    eventually(async || model.requests().pop()).await;
    server.terminate();
    assert!(audit(&world, &[]).iter().any(|row| row["event"] == "reported"));
}

#[cfg(unix)]
#[tokio::test]
async fn our_own_traces_reach_a_collector_and_no_secret_reaches_anything() {
    let (world, model, collector) =
        (World::new().await, Double::start(OpenAi::default()).await, MockServer::start().await);
    Mock::given(method("POST"))
        .and(path("/v1/traces"))
        .respond_with(ResponseTemplate::new(200))
        .mount(&collector)
        .await;
    let echo = || Answer::json(401, json!({ "error": { "message": format!("{TOKEN} is not a valid key") } }));
    model.fail_next(echo());
    world.grafana.fail_next(echo());
    let config = format!(
        "{}{}{}on = ['findings', 'review']\n[models.default]\n{}",
        world.usual_config(),
        world.graphs_sink(),
        world.pager_sink(),
        model.settings(),
    );
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.uri()), ("RUST_LOG", "debug")];
    let server = Server::start(&world, &config, &variables).await;

    Webhook::triggered(INCIDENT).with("x-pagerduty-signature", "v1=00").post(&server.url).await;
    Webhook::triggered(INCIDENT).post(&server.url).await;
    logged(&world, "will not be tried again").await;
    eventually(async || (world.pagerduty.vendor().pages.len() == 2).then_some(())).await;
    eventually(async || world.notes_on(INCIDENT).pop()).await;
    server.terminate();

    let exports = collector.received_requests().await.unwrap().into_iter().flat_map(|request| request.body);
    let exports = String::from_utf8_lossy(&exports.collect::<Vec<_>>()).into_owned();
    for name in ["racemark", "webhook", "investigate", "deliver"] {
        assert_has(&exports, name);
    }
    let database = String::from_utf8_lossy(&fs::read(world.path("racemark.db")).unwrap()).into_owned();
    assert_has(&database, "[secret] is not a valid key");
    for text in [exports, database, log(&world), world.note(), json!([audit(&world, &[]), world.siem()]).to_string()] {
        assert!(!text.contains("s3cret") && !text.contains(STANDARD_SECRET), "{text}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_incident_is_one_trace_from_webhook_to_delivery_and_each_log_line_is_json() {
    let (world, collector) = (World::new().await, MockServer::start().await);
    Mock::given(path("/v1/traces")).respond_with(ResponseTemplate::new(200)).mount(&collector).await;
    world.pagerduty.fail_when(|request| request.method == "POST", Answer::json(500, json!({})));
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.uri()), ("RACEMARK_LOG_FORMAT", "json")];
    let server = Server::start(&world, &world.usual_config(), &variables).await;
    let id = Webhook::triggered(INCIDENT).post(&server.url).await.1["id"].clone();
    logged(&world, "not delivered yet").await;
    world.pagerduty.recover();
    eventually(async || world.notes_on(INCIDENT).pop()).await;
    server.terminate();

    let exports = collector.received_requests().await.unwrap();
    let exports = exports.iter().flat_map(|export| TracesData::decode(&*export.body).unwrap().resource_spans);
    let spans: Vec<_> = exports.flat_map(|export| export.scope_spans).flat_map(|scope| scope.spans).collect();
    assert!(spans.iter().all(|span| span.trace_id == spans[0].trace_id), "{spans:#?}");
    let parents_of = |name: &str| -> Vec<_> {
        let parent = |id: &[u8]| spans.iter().find(|span| span.span_id == id).map(|span| span.name.as_str());
        spans.iter().filter(|span| span.name == name).map(|span| parent(&span.parent_span_id)).collect()
    };
    assert_eq!([parents_of("webhook"), parents_of("investigate")], [[None], [Some("webhook")]]);
    assert_eq!(parents_of("deliver")[..3], [Some("investigate"); 3], "the SIEM's, the note's and its retry");

    let lines: Vec<Value> = log(&world).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let reported = lines.iter().find(|line| line["message"] == "reported").unwrap();
    assert_eq!([&reported["level"], &reported["verdict"]], ["INFO", "findings"]);
    assert_eq!(reported["spans"][0]["investigation"], id);
}

#[tokio::test]
async fn audit_prints_json_lines_and_can_be_narrowed() {
    let app = World::settled().await.start("").await;
    let id = app.investigate_incident().await["id"].clone();
    app.investigate_anomaly(json!({})).await;

    let all = audit(&app, &[]);
    assert_eq!(all, app.audit().await);
    assert_eq!(audit(&app, &["--after", "2"]), all[2..]);
    assert_eq!(audit(&app, &["--investigation", text(&id)]), all[..5]);
}

#[tokio::test]
async fn audit_needs_no_secret_and_creates_no_database() {
    let world = World::new().await;
    let output =
        racemark(&["audit", "--config"]).arg(world.write_config("access.token = '${UNSET}'")).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_has(&String::from_utf8_lossy(&output.stderr), "there is no database");
    assert!(!world.path("racemark.db").exists());
}

#[tokio::test]
async fn analyze_uses_the_configurations_model() {
    let (world, model) = (World::new().await, Double::start(OpenAi::default()).await);
    let config = world.write_config(&format!("[models.default]\n{}", model.settings()));
    let trace = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sku-42.trace.json");
    let mut analyze = racemark(&["analyze", trace, "--manifest"]);
    analyze.arg(world.path("manifest.toml")).arg("--config").arg(config);
    assert_has(&stdout_of(&mut analyze), RECOMMENDATION);
}
