//! Each vendor's webhook, from its proof of origin to the finding.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::app::{HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, text};
use super::doubles::opsgenie::{Opsgenie, Product};
use super::doubles::pagerduty::alert;
use super::senders::{RAISED_AT, STANDARD_SECRET, Webhook, hmac};
use crate::outbound::doubles::Double;

const SECRET: &str = "racemark-test-secret";
const GROUP_KEY: &str = r#"{}:{alertname="Oversold"}"#;

/// One way in which a vendor tells of the incident.
struct Sender {
    kind: &'static str,
    body: Value,
    /// Changes to the body, by JSON pointer, of which each alone makes it no incident.
    no_work: Vec<(&'static str, Value)>,
}

fn raised_at() -> DateTime<Utc> {
    RAISED_AT.parse().unwrap()
}

fn alert_group() -> Value {
    json!({ "version": "4", "status": "firing", "groupKey": GROUP_KEY, "alerts": [{
        "status": "firing", "startsAt": RAISED_AT, "endsAt": "0001-01-01T00:00:00Z", "fingerprint": "e79bb48cda912fc5",
        "labels": { "alertname": "Oversold", "service": "ops-agent" }, "annotations": { "trace_id": STORY.overwriter },
    }]})
}

/// One of the manual's templates, filled in as Datadog would. A variable that does not apply is left as it is.
fn datadog(kind: &str, variables: &[(&str, &str)]) -> Value {
    let guide = include_str!("../../../docs/integrations.md");
    let template = guide.split("```").find(|block| block.contains(&format!(r#""kind": "{kind}""#))).unwrap();
    let template = template.split_once('\n').unwrap().1.replace("$DATE", &raised_at().timestamp_millis().to_string());
    serde_json::from_str(&variables.iter().fold(template, |text, (name, value)| text.replace(name, value))).unwrap()
}

fn senders() -> Vec<Sender> {
    let sender = |kind, body, no_work: &[(&'static str, Value)]| Sender { kind, body, no_work: no_work.into() };
    let ours = json!("[racemark:7f3a9c1e5b2d4086] HIGH: lost update");
    let not_firing = [("/alerts/0/status", json!("resolved")), ("/alerts/0/labels/alertname", json!("TestAlert"))];
    let created = "public_incident.incident_created_v2";
    vec![
        sender("alertmanager", alert_group(), &not_firing),
        sender("grafana_alerting", alert_group(), &not_firing),
        sender(
            "grafana_irm",
            json!({ "event": "grafana.incident.created", "incident": {
                "incidentID": "7", "title": "Oversold", "status": "active", "isDrill": false, "createdTime": RAISED_AT,
                "incidentType": "internal",
                "labels": [{ "key": "service", "label": "ops-agent" }],
            }}),
            &[
                ("/incident/isDrill", json!(true)),
                ("/incident/status", json!("resolved")),
                ("/incident/incidentType", json!("private")),
                ("/incident", Value::Null),
            ],
        ),
        sender(
            "grafana_irm",
            json!({ "event": { "type": "incident_declared" }, "incident": { "data": {
                "incidentID": "7", "status": "active", "createdTime": RAISED_AT,
                "labels": [{ "key": "service", "label": "ops-agent" }],
            }}}),
            &[("/incident/data/status", json!("resolved"))],
        ),
        sender(
            "datadog",
            datadog(
                "monitor",
                &[("$ALERT_TRANSITION", "Triggered"), ("$ALERT_CYCLE_KEY", "82"), ("$TAGS[service]", "ops-agent")],
            ),
            &[
                ("/transition", json!("Recovered")),
                ("/transition", json!("Renotify")),
                ("/title", json!("[P2] [Triggered] [TEST] Oversold")),
                ("/title", ours.clone()),
            ],
        ),
        sender(
            "datadog",
            datadog("incident", &[("$INCIDENT_UUID", "6b1f"), ("$INCIDENT_FIELDS", r#"{"services":["ops-agent"]}"#)]),
            &[("/status", json!("Resolved"))],
        ),
        sender(
            "langsmith",
            json!({ "project_name": "ops-agent", "alert_rule_id": "r1", "timestamp": RAISED_AT }),
            &[("/alert_rule_id", Value::Null)],
        ),
        sender(
            "langsmith",
            json!({ "rule_id": "r1", "end_time": RAISED_AT, "runs": [
                { "trace_id": STORY.overwriter, "session_id": "ops-agent" },
            ]}),
            &[("/runs", json!([]))],
        ),
        sender(
            "incident_io",
            json!({ "event_type": created, created: {
                "id": "01K53W", "name": "Oversold", "mode": "standard", "created_at": RAISED_AT,
                "incident_status": { "category": "live" },
                "custom_field_entries": [
                    { "custom_field": { "name": "Affected service" }, "values": [{ "value_text": "ops-agent" }] },
                ],
            }}),
            &[
                ("/public_incident.incident_created_v2/mode", json!("test")),
                ("/public_incident.incident_created_v2/incident_status/category", json!("closed")),
                ("/public_incident.incident_created_v2/name", ours.clone()),
            ],
        ),
        sender(
            "opsgenie",
            json!({ "action": "Create", "alert": {
                "alertId": "9a27", "message": "Oversold", "alias": "oversold", "entity": "ops-agent",
                "createdAt": raised_at().timestamp_millis(), "updatedAt": raised_at().timestamp_nanos_opt(),
            }}),
            &[("/action", json!("AddNote")), ("/alert/message", ours)],
        ),
    ]
}

fn signed(kind: &str, body: impl ToString, now: DateTime<Utc>) -> Webhook {
    let body = body.to_string();
    let signature = |message: &str| hex::encode(hmac(SECRET.as_bytes(), message.as_bytes()));
    let header = match kind {
        "incident_io" => return Webhook { name: "subject", ..Webhook::standard("msg_1", now, body) },
        "grafana_alerting" => ("x-grafana-alerting-signature", signature(&body)),
        "grafana_irm" => {
            let (digest, time) = (BASE64_STANDARD.encode(Sha256::digest(&body)), now.timestamp());
            ("gi-signature", format!("t={time},v1={}", signature(&format!("{digest}:{time}:v1"))))
        }
        _ => ("authorization", format!("Bearer {SECRET}")),
    };
    Webhook { name: "subject", headers: vec![header], body: body.into() }
}

async fn start(world: World, kind: &str, more_keys: &str) -> TestApp {
    let secret = if kind == "incident_io" { STANDARD_SECRET } else { SECRET };
    let table = format!("webhooks.subject = {{ type = '{kind}', secrets = ['{secret}']{more_keys} }}\n");
    let config = table + &world.usual_config();
    world.start_with_only(&config).await
}

#[tokio::test]
async fn an_incident_is_investigated_once_however_often_it_is_sent() {
    for Sender { kind, body, .. } in senders() {
        let app = start(World::new().await, kind, if kind == "datadog" { ", assume_public = true" } else { "" }).await;
        let first = app.investigate(&signed(kind, &body, app.now())).await;
        assert_has(text(&first["report"]["explanation"]), HEADLINE);
        assert_eq!(app.fire(&signed(kind, format!("{body:#}"), app.now())).await, first["id"], "{kind}");
        assert_eq!((app.audited("triggered").await.len(), app.siem().len()), (1, 1), "{kind}");
    }
}

#[tokio::test]
async fn tests_resolutions_reminders_and_our_own_events_start_no_work() {
    for Sender { kind, body, no_work } in senders() {
        let app = start(World::new().await, kind, "").await;
        for (pointer, value) in no_work {
            let mut body = body.clone();
            *body.pointer_mut(pointer).unwrap() = value;
            let (status, reply) = app.send(&signed(kind, &body, app.now())).await;
            assert_eq!((status, reply.get("id")), (202, None), "{kind}: {body}");
        }
        assert!(app.audit().await.is_empty());
    }
}

#[tokio::test]
async fn proof_is_checked_before_the_body_is_read() {
    for Sender { kind, .. } in senders() {
        let app = start(World::new().await, kind, "").await;
        let webhook = signed(kind, "not JSON", app.now());
        let (name, proof) = webhook.headers.last().cloned().unwrap();
        app.assert_refuses(&webhook.clone().without(name), 401, "missing").await;
        app.assert_refuses(&webhook.clone().with(name, format!("{proof}00")), 401, "matches none").await;
        app.assert_refuses(&webhook, 400, "not valid JSON").await;
    }
}

#[tokio::test]
async fn grafanas_signed_times_must_be_there_and_be_recent() {
    let sent_at = DateTime::from_timestamp(1_789_380_312, 0).unwrap();
    let ping = |headers| Webhook { name: "subject", headers, body: br#"{"ping":1}"#.into() };
    let signature = |hex: &str| ("x-grafana-alerting-signature", hex.to_owned());
    let timed = ping(vec![
        signature("e546710737afcd4e4629a39d9a79d229811a5ee5a488409bd41c0c1253fb431f"),
        ("x-time", sent_at.timestamp().to_string()),
    ]);
    let untimed = ping(vec![signature("04d547379fa672a5b865d1332acf98109f5b0ad1faee4b99bd9e590c34ab841c")]);
    let app = start(World::at(sent_at).await, "grafana_alerting", ", timestamp_header = 'X-Time'").await;
    app.assert_refuses(&timed, 400, "missing field `alerts`").await;
    app.assert_refuses(&untimed, 401, "X-Time header is missing").await;

    let irm = "t=1789380312,v1=d093d4fac594d581a949985f944e95d0bf31b642020403af67beb247b61e2ead";
    for (delay, status) in [(0, 202), (301, 401)] {
        let app = start(World::at(sent_at + TimeDelta::seconds(delay)).await, "grafana_irm", "").await;
        assert_eq!(app.send(&ping(vec![("gi-signature", irm.into())])).await.0, status);
    }
}

#[tokio::test]
async fn an_alert_finds_its_pagerduty_incident_by_dedup_key_even_if_that_opens_later() {
    for kind in ["alertmanager", "grafana_alerting"] {
        let app = start(World::new().await, kind, "").await;
        app.fire(&signed(kind, alert_group(), app.now())).await;
        app.idle().await;
        let dedup_key = hex::encode(Sha256::digest(GROUP_KEY));
        app.pagerduty.vendor().incidents.get_mut(INCIDENT).unwrap().alerts =
            vec![alert(&dedup_key, RAISED_AT, json!({}))];
        app.run_to_the_end().await;
        assert_has(&app.note(), HEADLINE);

        app.investigate_incident().await;
        assert_eq!((app.notes_on(INCIDENT).len(), app.siem().len()), (1, 1));
    }
}

#[tokio::test]
async fn an_alert_finds_its_open_alert_in_opsgenie_and_jsm_by_alias_or_says_that_it_cannot() {
    let investigate = async |product, is_closed| {
        let alias = hex::encode(Sha256::digest(GROUP_KEY));
        let genie = Double::start(Opsgenie { alias, is_closed, ..Opsgenie::new(product) }).await;
        let world = World::new().await;
        let webhook = format!("webhooks.subject = {{ type = 'alertmanager', secrets = ['{SECRET}'] }}\n");
        let config = webhook + &world.usual_config().replace(&world.pagerduty.settings(), &genie.settings());
        let app = world.start_with_only(&config).await;
        let investigation = app.investigate(&signed("alertmanager", alert_group(), app.now())).await;
        let notes = genie.vendor().timeline.ours.clone();
        (notes, investigation["report"]["coverage"]["gaps"].to_string())
    };
    for product in [Product::Opsgenie, Product::JsmRest] {
        assert_has(&investigate(product, false).await.0.concat(), HEADLINE);
        assert_eq!(investigate(product, true).await.0, [""; 0]);
    }
    assert_has(&investigate(Product::JsmIntegration, false).await.1, "set `url` to the REST API");
}

#[tokio::test]
async fn an_alert_that_fires_again_tomorrow_is_news() {
    let app = start(World::new().await, "alertmanager", "").await;
    let today = app.fire(&signed("alertmanager", alert_group(), app.now())).await;
    let tomorrow = alert_group().to_string().replace("2026-12-25", "2026-12-26");
    assert_ne!(app.fire(&signed("alertmanager", tomorrow, app.now())).await, today);
}

/// The group of these pods, of which four begin to alert each minute.
fn pods(numbers: std::ops::Range<i64>) -> Value {
    let alert = |number: i64| {
        let pod = format!("agent-7d9f-{number}");
        json!({
            "status": "firing", "startsAt": raised_at() + TimeDelta::minutes(number % 40 / 4),
            "labels": { "alertname": "Oversold", "service": "ops-agent", "pod": pod },
            "annotations": { "summary": format!("{pod} oversells"), "runbook": "x".repeat(500) },
        })
    };
    json!({ "groupKey": GROUP_KEY, "truncatedAlerts": 30, "alerts": numbers.map(alert).collect::<Value>() })
}

#[tokio::test]
async fn a_storm_is_one_investigation_as_its_pods_come_and_go_and_the_next_is_another() {
    let app = start(World::new().await, "alertmanager", "").await;
    let mut ids = Vec::new();
    for firing in (1..=10).map(|step| 0..4 * step).chain((1..10).map(|step| 4 * step..40)) {
        ids.push(app.fire(&signed("alertmanager", pods(firing), app.now())).await);
    }
    ids.dedup();
    assert_eq!(ids.len(), 1);

    let mut again = pods(0..1);
    again["alerts"][0]["startsAt"] = json!(raised_at() + TimeDelta::minutes(15));
    assert_ne!(app.fire(&signed("alertmanager", again, app.now())).await, ids[0]);
}

#[tokio::test]
async fn a_large_group_is_taken_if_it_is_authentic_and_its_cut_alerts_are_a_gap() {
    let app = start(World::new().await, "alertmanager", "").await;
    let webhook = signed("alertmanager", pods(0..2400), app.now());
    assert!(webhook.body.len() > 1 << 20);
    let investigation = app.investigate(&webhook).await;
    assert_has(&investigation["report"]["coverage"]["gaps"].to_string(), "left 30 alerts out of the group");

    let forged = Webhook { body: vec![b' '; (1 << 20) + 1], ..webhook }.with("authorization", "Bearer wrong");
    app.assert_refuses(&forged, 413, "limit of 1048576 bytes").await;
}

#[tokio::test]
#[ignore = "needs the vendors' samples: run by .ci/run"]
async fn the_vendors_samples_and_captures_are_understood() {
    let contracts = std::path::PathBuf::from(std::env::var_os("RACEMARK_SHARED").unwrap()).join("contracts");
    let inventory = Some("inventory-agent");
    for (kind, file, service) in [
        ("alertmanager", "captured/alertmanager/firing.body", Some("checkout-agent")),
        ("alertmanager", "captured/alertmanager/firing-one-resolved.body", Some("checkout-agent")),
        ("alertmanager", "captured/alertmanager/resolved.body", None),
        ("alertmanager", "webhook-samples/alertmanager-firing.json", inventory),
        ("datadog", "webhook-samples/datadog-incident-declared.json", inventory),
        ("datadog", "webhook-samples/datadog-monitor-triggered.json", inventory),
        ("grafana_alerting", "webhook-samples/grafana-firing.json", inventory),
        ("grafana_alerting", "webhook-samples/grafana-resolved.json", None),
        ("incident_io", "webhook-samples/incidentio-public-incident-created.json", inventory),
        ("incident_io", "webhook-samples/incidentio-private-incident-created.json", None),
        ("opsgenie", "webhook-samples/opsgenie-create.json", inventory),
    ] {
        let app = start(World::new().await, kind, "").await;
        let body = std::fs::read_to_string(contracts.join(file)).unwrap();
        assert_eq!(app.send(&signed(kind, body, app.now())).await.0, 202, "{file}");
        assert_eq!(app.get("/v1/investigations").await.1["investigations"][0]["service"].as_str(), service, "{file}");
    }
}
