//! What the pages say and their forms do, with no browser.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::access::{cookie, form, form_token, sign_in};
use super::app::{ACCESS_TOKEN, INCIDENT, STORY, TestApp, World, assert_has, text};
use super::causes::lose_update;
use crate::outbound::doubles::Answer;
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::scene::{Run, at};

/// Somebody who is signed in.
struct Person<'a> {
    app: &'a TestApp,
    cookie: String,
    form_token: String,
}

impl<'a> Person<'a> {
    async fn named(name: &str, app: &'a TestApp) -> Self {
        let cookie = cookie(&sign_in(app, name, ACCESS_TOKEN, "").await);
        Self { app, form_token: form_token(app.request(Method::GET, "/").header("cookie", &cookie)).await, cookie }
    }

    /// Gives the status, and the address that it leads to or else the page.
    async fn submits(&self, path: &str, fields: &[(&str, &str)]) -> (u16, String) {
        let request = form(self.app, path, &[fields, &[("form_token", &self.form_token)]].concat());
        let reply = request.header("cookie", &self.cookie).send().await.unwrap();
        self.app.run_to_the_end().await;
        let (status, location) = (reply.status().as_u16(), reply.headers().get("location").cloned());
        (status, location.map_or(reply.text().await.unwrap(), |location| location.to_str().unwrap().into()))
    }
}

fn ids(investigation: &Value) -> [(&str, &str); 2] {
    let finding = &investigation["report"]["findings"][0];
    [("investigation_id", text(&investigation["id"])), ("finding_id", text(&finding["finding_id"]))]
}

async fn page_of(app: &TestApp, investigation: &Value) -> String {
    app.page(&format!("/investigations/{}", text(&investigation["id"]))).await
}

async fn with_lost_updates(count: u32) -> (TestApp, Value) {
    let world = World::at(at(600)).await;
    *world.tempo.vendor() = Tempo::default();
    (1..=count).for_each(|number| lose_update(&world, number, 0, "1.9.0"));
    let app = world.start("").await;
    let investigation = app.investigate_anomaly(json!({ "service": "ops-agent", "to": at(60) })).await;
    (app, investigation)
}

#[tokio::test]
async fn typed_words_are_kept_a_repeat_is_one_and_a_conflict_is_shown() {
    let app = TestApp::start("").await;
    let investigation = app.investigate_incident().await;
    let (dana, lee) = (Person::named("Dana", &app).await, Person::named("Lee", &app).await);
    let verdict =
        |more: &[(&'static str, &'static str)]| [&ids(&investigation)[..], &[("replaces", "none")], more].concat();

    let edit =
        verdict(&[("decision", "accept"), ("has_wording", "1"), ("summary", "Recount it."), ("comment", "Seen")]);
    for _ in 0..2 {
        assert_eq!(dana.submits("/reviews", &edit).await.0, 303);
    }
    assert_eq!(app.audited("reviewed").await.len(), 1);
    ["Recount it.", "Edited by Dana", "Seen"].iter().for_each(|part| assert_has(&app.note(), part));

    let (status, page) = lee.submits("/reviews", &verdict(&[("decision", "reject"), ("comment", "A drill")])).await;
    assert_eq!((status, app.audited("reviewed").await.len()), (409, 1));
    ["Edited by Dana", ">A drill</textarea>", "Reject it now"].iter().for_each(|part| assert_has(&page, part));

    app.post("/v1/reviews", json!({ "finding_id": ids(&investigation)[1].1, "decision": "accept" })).await;
    app.run_to_the_end().await;
    assert_has(&app.note(), "Recount it.");
    // Another incident with that finding has the decisions in its trail.
    let other = app.investigate_anomaly(json!({ "trace_ids": [STORY.overwriter] })).await;
    assert_has(&page_of(&app, &other).await, "edit · Dana · ");
}

#[tokio::test]
async fn a_suppression_from_the_page_hides_one_record_at_once_until_it_is_lifted_or_runs_out() {
    let (app, first) = with_lost_updates(2).await;
    let dana = Person::named("Dana", &app).await;
    let suppressed_in_a_new_look = async || {
        app.advance(Duration::from_mins(1)).await;
        let next = dana.submits("/again", &[("id", text(&first["id"]))]).await.1;
        let report = app.investigation(next.rsplit('/').next().unwrap()).await["report"].take();
        let findings = report["findings"].as_array().unwrap();
        assert_eq!(findings.len(), 2);
        findings.iter().filter(|finding| finding["suppressed"].is_object()).count()
    };
    let with = |field| [&ids(&first)[..], &[field]].concat();

    dana.submits("/reviews", &with(("decision", "reject"))).await;
    let page = page_of(&app, &first).await;
    ["until 2026-04-01", "Suppress on this record", "change manifest.toml"].iter().for_each(|it| assert_has(&page, it));
    for (reach, hidden) in [("this_record", 1), ("nowhere", 0), ("every_record", 2)] {
        assert_eq!(dana.submits("/suppress", &with(("reach", reach))).await.0, 303);
        assert_eq!(suppressed_in_a_new_look().await, hidden, "{reach}");
    }
    let page = page_of(&app, &first).await;
    assert!(page.contains("Dana has suppressed this fault") && !page.contains("Suppress on"));
    assert_eq!((app.audited("suppressed").await.len(), app.audited("suppression_lifted").await.len()), (2, 1));

    app.advance(Duration::from_hours(31 * 24)).await;
    assert_has(&page_of(&app, &first).await, "Suppress on this record");
}

#[tokio::test]
async fn the_list_is_searched_and_marks_a_rejection_and_a_failed_delivery() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_when(|request| request.method == "POST", Answer::text(403, "read only"));
    let investigation = app.investigate_incident().await;
    app.investigate_anomaly(json!({ "title": "Slow checkout", "service": "elsewhere" })).await;
    for (query, found) in [
        ("q=sku-42".to_owned(), 1),
        ("q=slow+check".into(), 1),
        (format!("q={INCIDENT}"), 1),
        ("q=%25".into(), 1),
        ("delivery=failed".into(), 1),
        (format!("day={}", app.now().date_naive()), 2),
        ("day=2020-01-01".into(), 0),
    ] {
        let listed = app.get(&format!("/v1/investigations?{query}")).await.1;
        assert_eq!(listed["investigations"].as_array().map(Vec::len), Some(found), "{query}: {listed}");
    }
    assert_has(&page_of(&app, &investigation).await, "1 message did not reach");

    app.post("/v1/reviews", json!({ "finding_id": ids(&investigation)[1].1, "decision": "reject" })).await;
    app.run_to_the_end().await;
    let list = app.page("/?utm_source=slack").await;
    assert!(list.contains(">rejected<") && !list.contains(">HIGH</span>"), "{list}");
    let older = app.get("/v1/investigations?limit=1").await.1["next"].take();
    assert_has(&app.page(&format!("/?limit=1&before={}", text(&older))).await, ">Newer<");
}

#[tokio::test]
async fn each_of_many_findings_can_be_reached() {
    let (app, investigation) = with_lost_updates(25).await;
    let (path, findings) =
        (format!("/investigations/{}", text(&investigation["id"])), &investigation["report"]["findings"]);
    assert_has(&app.page(&path).await, "All 25 findings of this cause");
    let cause = format!("{path}?cause={}", text(&findings[0]["fingerprint"]));
    let pages = app.page(&cause).await + &app.page(&format!("{cause}&offset=20")).await;
    for id in findings.as_array().unwrap().iter().map(|finding| text(&finding["finding_id"])) {
        assert_eq!(pages.matches(&format!(r#"id="finding-{id}""#)).count(), 1);
    }
    let last = text(&findings[24]["finding_id"]);
    assert_has(&app.page(&format!("{path}?finding={last}")).await, &format!(r#"id="review-{last}""#));
}

#[tokio::test]
async fn a_summary_is_compared_with_like_periods_in_order_of_time_and_can_always_be_reviewed() {
    let (app, _) = with_lost_updates(2).await;
    lose_update(&app, 3, -1000, "1.9.0");
    app.tempo.vendor().push(&Run::new(99, "calm", 300).reads("SKU-9", 5).writes("SKU-9", 4).otlp());
    let mut made = Vec::new();
    for (from, to) in [(-1900, -900), (-5000, -500), (-1900, -900), (-900, 100), (-500, 500), (100, 500)] {
        let id = app.post("/v1/summaries", json!({ "service": "ops-agent", "from": at(from), "to": at(to) })).await.1;
        app.run_to_the_end().await;
        made.push(app.get(&format!("/v1/summaries/{}", text(&id["id"]))).await.1);
    }
    let trend = made[3]["summary"]["anomaly_clusters"][0]["trend"].as_array().unwrap();
    assert_eq!(Vec::from_iter(trend.iter().map(|point| &point["frequency"])), [1, 2]);
    assert_has(&app.page(&format!("/summaries/{}", text(&made[3]["id"]))).await, "<code>update_inventory_count</code>");

    let quiet = text(&made[5]["id"]);
    assert_eq!(made[5]["summary"]["review_reasons"], json!([]));
    assert_eq!(app.post("/v1/reviews", json!({ "investigation_id": quiet, "decision": "reject" })).await.0, 201);
    assert_has(&app.page(&format!("/v1/summaries/{quiet}?format=markdown")).await, "Rejected by");
    assert_has(&app.page("/summaries?service=ops-agent").await, ">rejected<");
    assert_eq!(app.get("/v1/summaries?service=other").await.1["summaries"], json!([]));
}

#[tokio::test]
async fn a_reader_is_told_which_scope_is_missing_and_a_wrong_address_gets_a_page() {
    let app = TestApp::start("[access.tokens]\nwall = { token = 'wall-s3cret', scopes = ['read'] }").await;
    let path = format!("/investigations/{}", text(&app.investigate_incident().await["id"]));
    let get = async |path: &str| {
        app.request(Method::GET, path).bearer_auth("wall-s3cret").header("accept", "text/html").send().await.unwrap()
    };
    assert_has(&get(&path).await.text().await.unwrap(), "<code>review</code> scope");
    assert_eq!(get("/reviews/?a=b").await.headers()["location"], "../reviews?a=b");
    assert_has(&get("/nowhere").await.text().await.unwrap(), "There is no page at this address");
}

#[tokio::test]
async fn a_skipped_alert_lists_its_labels_and_links_to_its_rule() {
    let app = TestApp::start("[webhooks.am]\ntype = 'alertmanager'\nsecrets = ['s3cret']").await;
    let labels = json!({ "alertname": "Oversold", "app": "shop" });
    let alert = json!({ "status": "firing", "startsAt": app.now(), "labels": labels, "generatorURL": "http://prometheus.test/graph" });
    let request =
        app.request(reqwest::Method::POST, "/webhooks/am").bearer_auth("s3cret").json(&json!({ "alerts": [alert] }));
    let id = super::app::reply_to(request).await.1["id"].take();
    app.run_to_the_end().await;
    assert_has(
        text(&app.investigation(text(&id)).await["reason"]),
        "`service_label`; the alert's labels are alertname, app",
    );
    assert_has(
        &app.page(&format!("/investigations/{}", text(&id))).await.replace("&#x2f;", "/"),
        r#"href="http://prometheus.test/graph""#,
    );
}
