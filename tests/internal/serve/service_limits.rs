//! Tokens and proxy users that are limited to some services.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::app::{ACCESS_TOKEN, INCIDENT, STORY, TestApp, World, assert_has, delivery, text};
use super::senders::{Webhook, anomaly};
use crate::outbound::doubles::Answer;
use crate::outbound::scene::{Run, at};

const CHECKOUT: &str = "checkout-s3cret";
const BILLING: &str = "billing-s3cret";

/// The story's agent belongs to Checkout.
async fn start() -> TestApp {
    let access = format!(
        "[services.Checkout]
         names = ['ops-agent']
         [access.tokens]
         checkout = {{ token = '{CHECKOUT}', scopes = ['review', 'write'], services = ['Checkout'] }}
         billing = {{ token = '{BILLING}', scopes = ['review', 'write'], services = ['Billing'] }}
         [access.proxy]
         header = 'X-Email'
         from = ['127.0.0.1']
         services = {{ ann = ['Checkout'], bo = ['Billing'], cy = ['*'] }}"
    );
    World::new().await.start(&access).await
}

async fn reply(request: RequestBuilder) -> (u16, String) {
    let reply = request.send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

async fn get(app: &TestApp, token: &str, path: &str) -> (u16, String) {
    reply(app.request(Method::GET, path).bearer_auth(token)).await
}

async fn post(app: &TestApp, token: &str, path: &str, body: Value) -> u16 {
    reply(app.request(Method::POST, path).bearer_auth(token).json(&body)).await.0
}

async fn race_in(app: &TestApp, service: &str) -> Value {
    let incident = json!({ "notes": INCIDENT });
    app.investigate_anomaly(json!({ "service": service, "trace_ids": [STORY.overwriter], "incident": incident })).await
}

#[tokio::test]
async fn no_route_shows_another_services_data() {
    let app = start().await;
    let investigation = race_in(&app, "Checkout").await;
    let (id, finding) = (text(&investigation["id"]), &investigation["report"]["findings"][0]);
    let summary = app.post("/v1/summaries", json!({ "service": "Checkout" })).await.1;
    let summary = text(&summary["id"]);
    app.run_to_the_end().await;

    let assert_kept_apart = async |path: &str, sign: &str| {
        for token in [ACCESS_TOKEN, CHECKOUT] {
            assert_has(&get(&app, token, path).await.1, sign);
        }
        let (_, body) = get(&app, BILLING, path).await;
        assert!(!body.contains(sign), "{path} shows {sign}: {body}");
    };
    for (path, sign) in [
        ("/", id),
        ("/?verdict=findings", "Checkout"),
        ("/v1/investigations", id),
        ("/v1/investigations?service=Checkout", id),
        ("/v1/investigations?severity=HIGH", id),
        ("/v1/investigations?service=Checkout&kind=lost_update", id),
        (&format!("/investigations/{id}"), "SKU-42"),
        (&format!("/v1/investigations/{id}"), "SKU-42"),
        ("/reviews", id),
        ("/v1/reviews", id),
        ("/summaries", summary),
        ("/v1/summaries", summary),
        (&format!("/summaries/{summary}"), "Checkout"),
        (&format!("/v1/summaries/{summary}"), "Checkout"),
        (&format!("/v1/summaries/{summary}?format=markdown"), "Checkout"),
        ("/v1/audit", "sequence"),
        (&format!("/v1/audit?investigation={id}"), "sequence"),
        ("/metrics", "ops-agent"),
    ] {
        assert_kept_apart(path, sign).await;
    }
    let accept = json!({ "finding_id": finding["finding_id"], "decision": "accept" });
    assert_eq!(post(&app, CHECKOUT, "/v1/reviews", accept).await, 201);
    assert_kept_apart("/v1/reviews", "accepted_share").await;

    assert_eq!(reply(app.request(Method::GET, "/metrics")).await.0, 401);
    assert!(!get(&app, BILLING, "/metrics").await.1.contains("findings_total"));
    for (user, status) in [("ann", 200), ("bo", 404), ("cy", 200), ("unlisted", 404)] {
        let page = app.request(Method::GET, &format!("/investigations/{id}")).header("x-email", user);
        assert_eq!(reply(page).await.0, status, "{user}");
    }
}

#[tokio::test]
async fn no_route_changes_another_services_data_or_fetches_it() {
    let app = start().await;
    app.pagerduty.fail_when(|request| request.method == "POST", Answer::text(403, "no"));
    let investigation = race_in(&app, "Checkout").await;
    let (request, logged) = (&investigation["reviews"][0], app.audit().await.len());

    for (path, body, status) in [
        ("/v1/reviews", json!({ "id": request["id"], "decision": "reject" }), 404),
        ("/v1/reviews", json!({ "finding_id": request["finding_id"], "decision": "reject" }), 404),
        ("/v1/summaries", json!({ "service": "Checkout" }), 403),
        ("/v1/changes", json!({ "resource": "inventory/SKU-42", "time": app.now() }), 403),
        ("/v1/investigations", json!({ "service": "Checkout" }), 403),
        ("/v1/investigations", json!({ "service": "Billing", "labels": { "service": "Checkout" } }), 403),
        ("/v1/investigations", json!({ "service": "Billing", "trace_ids": [STORY.overwriter] }), 403),
        ("/v1/investigations", json!({ "service": "Billing", "incident": { "notes": INCIDENT } }), 403),
        ("/v1/investigations", json!({ "service": "Billing", "id": "anomaly-1" }), 403),
    ] {
        assert_eq!(post(&app, BILLING, path, body.clone()).await, status, "{body}");
    }
    let retry = async |token: &str, work: &Value| {
        let form = format!("id={}&next=/", text(&work["id"]));
        reply(app.request(Method::POST, "/retry").bearer_auth(token).body(form)).await.0
    };
    let failed = delivery(&investigation, "notes");
    assert_eq!([retry(BILLING, &investigation).await, retry(BILLING, failed).await], [404, 404]);
    assert_eq!(app.audit().await.len(), logged);

    assert_eq!(retry(CHECKOUT, failed).await, 303);
    assert_eq!(app.audited("requeued").await.len(), 1);
    for path in ["/v1/investigations", "/v1/summaries"] {
        assert_eq!(post(&app, BILLING, path, json!({ "service": "Billing" })).await, 202);
    }
}

#[tokio::test]
async fn a_service_that_only_the_incidents_alerts_name_counts_too() {
    let app = start().await;
    for (incident, service, status) in [("Q1", "ops-agent", 200), ("Q2", "Billing", 404)] {
        app.open_incident(incident, json!({ "trace_id": STORY.overwriter, "service": service }));
        let id = app.investigate(&Webhook::triggered(incident)).await["id"].take();
        assert_eq!(get(&app, CHECKOUT, &format!("/v1/investigations/{}", text(&id))).await.0, status, "{service}");
    }
}

#[tokio::test]
async fn an_investigation_that_holds_two_services_is_shown_to_neither() {
    let app = start().await;
    let with_others_traces = text(&race_in(&app, "Billing").await["id"]).to_owned();

    // A store that never answers keeps the job from writing anything.
    app.tempo.fail_when(|_| true, Answer::hang());
    let both = anomaly(json!({ "service": "Billing", "labels": { "service": "Checkout" } }));
    let still_waiting = app.fire(&Webhook::standard("both", app.now(), both)).await;
    for id in [with_others_traces, still_waiting] {
        for (token, status) in [(ACCESS_TOKEN, 200), (BILLING, 404), (CHECKOUT, 404)] {
            assert_eq!(get(&app, token, &format!("/v1/investigations/{id}")).await.0, status, "{token}");
        }
    }
}

#[tokio::test]
async fn a_limited_token_cannot_suppress_a_fault_for_every_service() {
    let app = start().await;
    let runs = [
        Run::new(1, "a", -30).reads("SKU-1", 100),
        Run::new(2, "b", -20).reads("SKU-1", 100).writes("SKU-1", 95),
        Run::new(3, "a", -1).writes("SKU-1", 97),
    ];
    runs.into_iter().for_each(|run| app.tempo.vendor().push(&run.with("service.name", "").otlp()));
    let clues = json!({ "service": "Checkout", "trace_ids": Vec::from_iter((1..=3).map(Run::trace_id)), "to": at(60) });
    let investigation = app.investigate_anomaly(clues).await;
    let (id, finding) = (text(&investigation["id"]), text(&investigation["report"]["findings"][0]["finding_id"]));

    let form = format!("investigation_id={id}&finding_id={finding}&reach=every_record");
    let suppress =
        async |token| reply(app.request(Method::POST, "/suppress").bearer_auth(token).body(form.clone())).await;
    let (status, page) = suppress(CHECKOUT).await;
    assert!(status == 400 && page.contains("only a token for all services"), "{status} {page}");
    assert_eq!(app.audited("suppressed").await.len(), 0);
    suppress(ACCESS_TOKEN).await;
    assert_eq!(app.audited("suppressed").await.len(), 1);
}
