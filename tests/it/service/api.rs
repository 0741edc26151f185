//! `/v1`, the evidence page and the probes.

use reqwest::Method;
use serde_json::{Value, json};

use super::app::{ACCESS_TOKEN, HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, reply_to, text};

async fn post(app: &TestApp, body: Value) -> (u16, Value) {
    reply_to(app.request(Method::POST, "/v1/investigations").bearer_auth(ACCESS_TOKEN).json(&body)).await
}

#[tokio::test]
async fn trace_data_needs_the_token_and_the_probes_do_not() {
    let app = TestApp::start("").await;
    let id = text(&app.investigate_incident().await["id"]).to_owned();
    for (method, path) in [
        (Method::GET, "/v1/investigations".to_owned()),
        (Method::POST, "/v1/investigations".to_owned()),
        (Method::GET, format!("/v1/investigations/{id}")),
        (Method::GET, format!("/investigations/{id}")),
    ] {
        let request = || app.request(method.clone(), &path);
        for request in [request(), request().bearer_auth("wrong"), request().basic_auth(ACCESS_TOKEN, Some(""))] {
            assert_eq!(reply_to(request).await.0, 401, "{method} {path}");
        }
    }
    let from_a_browser = app.request(Method::POST, "/v1/investigations").basic_auth("me", Some(ACCESS_TOKEN));
    assert_eq!(reply_to(from_a_browser).await.0, 401);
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
async fn the_notes_link_opens_the_evidence_in_a_browser() {
    let app = TestApp::start("").await;
    app.investigate_incident().await;
    let note = app.note();
    let path = note.trim_end().rsplit_once("https://racemark.example.com").unwrap().1;

    let challenge = app.request(Method::GET, path).send().await.unwrap();
    assert!(challenge.headers()["www-authenticate"].to_str().unwrap().starts_with("Basic"));
    let page = app.request(Method::GET, path).basic_auth("dana", Some(ACCESS_TOKEN)).send().await.unwrap();
    assert_eq!(page.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(page.headers()["x-content-type-options"], "nosniff");
    let page = page.text().await.unwrap();
    for part in ["lost update", r#""count":97"#, "delivered"] {
        assert_has(&page, part);
    }
}

#[tokio::test]
async fn an_investigation_can_be_started_by_hand() {
    let app = TestApp::start("").await;
    let (status, reply) = post(&app, json!({ "trace_id": STORY.overwriter, "incident": { "notes": INCIDENT } })).await;
    assert_eq!(status, 202);
    app.run_to_the_end().await;
    assert_eq!(app.investigation(text(&reply["id"])).await["sender"], "api");
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn a_bad_request_is_told_what_to_change() {
    let app = TestApp::start("").await;
    for ((status, reply), expected, cause) in [
        (post(&app, json!({})).await, 400, "nothing to investigate"),
        (post(&app, json!([])).await, 400, "expected an object"),
        (post(&app, json!({ "service": 7 })).await, 400, "`service`"),
        (post(&app, json!({ "incident": { "nots": "Q1" } })).await, 400, r#"the sinks are ["notes", "siem"]"#),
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
        post(&app, json!({ "service": service })).await;
    }
    let services = |page: &Value| {
        page["investigations"].as_array().unwrap().iter().map(|i| text(&i["service"])).collect::<String>()
    };
    let first = app.get("/v1/investigations?limit=2").await.1;
    let last = app.get(&format!("/v1/investigations?limit=2&before={}", text(&first["next"]))).await.1;
    assert_eq!((services(&first), services(&last), &last["next"]), ("cb".into(), "a".into(), &Value::Null));
}
