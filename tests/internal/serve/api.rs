//! `/v1`, the evidence page and the probes.

use reqwest::Method;
use serde_json::{Value, json};

use super::app::{ACCESS_TOKEN, HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, text};

const INVESTIGATIONS: &str = "/v1/investigations";

#[tokio::test]
async fn the_probes_need_no_token() {
    let app = TestApp::start("").await;
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(app.request(Method::GET, probe).send().await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn with_no_access_set_up_the_api_is_off_and_the_note_has_no_dead_link() {
    let world = World::new().await;
    let config = world.usual_config().replace("access.token", "# access.token");
    let app = world.start_with_only(&config).await;
    assert_has(text(&app.investigate_incident().await["error"]), "[access]");
    assert_eq!(app.get("/v1/investigations").await.0, 404);
    assert!(!app.note().contains("racemark.example.com"));
}

#[tokio::test]
async fn the_notes_link_opens_the_evidence() {
    let world = World::new().await;
    let config =
        world.usual_config().replace("[sources.traces]", "[sources.traces]\nlink = 'https://ui.test/{trace_id}'");
    let app = world.start_with_only(&config).await;
    app.investigate_incident().await;
    let note = app.note();
    let path = note.trim_end().rsplit_once("https://racemark.example.com").unwrap().1;

    let page = app.request(Method::GET, path).bearer_auth(ACCESS_TOKEN).send().await.unwrap();
    assert_eq!(page.headers()["content-type"], "text/html; charset=utf-8");
    assert_eq!(page.headers()["x-content-type-options"], "nosniff");
    let page = page.text().await.unwrap();
    for part in ["Lost update", "<svg", "&quot;count&quot;: 97", "delivered", "Open this span in Tempo"] {
        assert_has(&page, part);
    }
}

#[tokio::test]
async fn an_investigation_can_be_started_by_hand() {
    let app = TestApp::start("").await;
    let (status, reply) =
        app.post(INVESTIGATIONS, json!({ "trace_id": STORY.overwriter, "incident": { "notes": INCIDENT } })).await;
    assert_eq!(status, 202);
    app.run_to_the_end().await;
    assert_eq!(app.investigation(text(&reply["id"])).await["sender"], "api");
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn a_bad_request_is_told_what_to_change() {
    let app = TestApp::start("").await;
    for ((status, reply), expected, cause) in [
        (app.post(INVESTIGATIONS, json!({})).await, 400, "nothing to investigate"),
        (app.post(INVESTIGATIONS, json!([])).await, 400, "expected an object"),
        (app.post(INVESTIGATIONS, json!({ "service": 7 })).await, 400, "`service`"),
        (
            app.post(INVESTIGATIONS, json!({ "incident": { "nots": "Q1" } })).await,
            400,
            r#"the sinks are ["notes", "siem"]"#,
        ),
        (app.get("/v1/investigations?limit=0").await, 400, "from 1 to 200"),
        (app.get("/v1/investigations?page=2").await, 400, "`before`"),
        (app.get("/v1/investigations/%00").await, 404, "no investigation"),
        (app.get("/v1/investigations/01960000-0000-7000-8000-000000000000").await, 404, "no investigation"),
        (app.get("/v2").await, 404, "no such route"),
    ] {
        assert_eq!(status, expected, "{reply}");
        assert_has(text(&reply["error"]), cause);
    }
}

#[tokio::test]
async fn the_list_is_newest_first_and_paged() {
    let app = TestApp::start("").await;
    for service in ["a", "b", "c"] {
        app.post(INVESTIGATIONS, json!({ "service": service })).await;
    }
    let services = |page: &Value| {
        page["investigations"].as_array().unwrap().iter().map(|i| text(&i["service"])).collect::<String>()
    };
    let first = app.get("/v1/investigations?limit=2").await.1;
    let last = app.get(&format!("/v1/investigations?limit=2&before={}", text(&first["next"]))).await.1;
    assert_eq!((services(&first), services(&last), &last["next"]), ("cb".into(), "a".into(), &Value::Null));
}

#[tokio::test]
async fn the_list_is_filtered_by_service_verdict_severity_kind_and_fingerprint() {
    let app = TestApp::start("").await;
    let race = app.investigate_incident().await;
    app.investigate_anomaly(json!({ "service": "printer" })).await;
    let fingerprint = format!("fingerprint={}", text(&race["report"]["findings"][0]["fingerprint"]));
    for (query, expected) in [
        ("service=&verdict=", "skipped done"),
        ("service=printer", "skipped"),
        ("verdict=skipped", "skipped"),
        ("verdict=findings&severity=high&kind=lost_update&service=ops-agent", "done"),
        (&fingerprint, "done"),
        ("kind=lost_update&service=printer", ""),
        ("kind=lost_update&severity=LOW", ""),
        ("verdict=clean&severity=HIGH", ""),
    ] {
        let page = app.get(&format!("{INVESTIGATIONS}?{query}")).await.1;
        let states: Vec<_> = page["investigations"].as_array().unwrap().iter().map(|it| text(&it["state"])).collect();
        assert_eq!(states.join(" "), expected, "{query}");
    }
    let page = app.request(Method::GET, "/").bearer_auth(ACCESS_TOKEN).send().await.unwrap().text().await.unwrap();
    assert_has(&page, "the incident names no trace");
}
