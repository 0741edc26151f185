//! Decisions on findings, and all that follows from one.

use serde_json::{Value, json};

use super::app::{HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, text};
use super::doubles::Inbox;
use super::doubles::receiver::Receiver;
use super::doubles::slack::Slack;
use super::senders::Webhook;
use crate::outbound::doubles::Double;
use crate::outbound::doubles::models::{Conduct, OpenAi};

async fn queue(app: &TestApp) -> Value {
    app.get("/v1/reviews").await.1
}

async fn decide(app: &TestApp, verdict: Value) -> Value {
    let (status, reply) = app.post("/v1/reviews", verdict).await;
    assert_eq!(status, 201, "{reply}");
    app.run_to_the_end().await;
    reply
}

#[tokio::test]
async fn each_decision_is_logged_and_edits_the_one_note_and_the_report_stays_as_it_was() {
    let app = TestApp::start("").await;
    let before = app.investigate_incident().await;
    let finding = &before["report"]["findings"][0]["finding_id"];

    decide(&app, json!({ "id": queue(&app).await["reviews"][0]["id"], "decision": "accept", "reviewer": "dana" }))
        .await;
    assert_has(&app.note(), "Accepted by dana");
    assert_eq!(queue(&app).await["reviews"], json!([]));

    decide(&app, json!({ "finding_id": finding, "decision": "edit", "summary": "The till's\nsale was lost." })).await;
    assert_has(&app.note(), "\nThe till's sale was lost.\n");
    assert_eq!(queue(&app).await["rules"][0]["accepted_share"], 1.0);

    let comment = "A test by ada@customer.example";
    decide(&app, json!({ "finding_id": finding, "decision": "reject", "reviewer": "lee", "comment": comment })).await;
    assert_has(&app.note(), &format!("Rejected in review: {HEADLINE}\nRejected by lee"));
    assert_has(&app.note(), "A test by [email:");
    let rules = json!([{ "kind": "lost_update", "reviewed": 1, "accepted": 0, "accepted_share": 0.0 }]);
    assert_eq!(queue(&app).await["rules"], rules);

    let logged = app.get(&format!("/v1/audit?investigation={}", text(&before["id"]))).await.1;
    let logged = logged["events"].as_array().unwrap().iter().filter(|row| row["event"] == "reviewed");
    let logged: Vec<_> =
        logged.map(|row| [text(&row["detail"]["decision"]), text(&row["detail"]["reviewer"])]).collect();
    assert_eq!(logged, [["accept", "dana"], ["edit", "the shared token"], ["reject", "lee"]]);
    let after = app.investigation(text(&before["id"])).await;
    assert_eq!((&after["report"], text(&after["decisions"][text(finding)]["decision"])), (&before["report"], "reject"));

    let siem: Vec<_> =
        app.siem().iter().map(|event| format!("{} {}", event["activity_name"], event["status"])).collect();
    assert_eq!(
        siem,
        [r#""Create" "New""#, r#""Update" "In Progress""#, r#""Update" "In Progress""#, r#""Update" "Suppressed""#]
    );
}

#[tokio::test]
async fn what_a_rejection_offers_prevents_a_repeat() {
    let app = TestApp::start("").await;
    let finding = app.investigate_incident().await["report"]["findings"][0]["finding_id"].take();
    let reply = decide(&app, json!({ "finding_id": finding, "decision": "reject", "comment": "a \"test\"\\" })).await;

    let manifest = std::fs::read_to_string(app.path("manifest.toml")).unwrap();
    std::fs::write(app.path("manifest.toml"), format!("{manifest}\n{}", text(&reply["prevention"]["suppress"])))
        .unwrap();
    let app = app.stop().await.start("").await;
    let again = app.investigate_anomaly(json!({ "trace_ids": [STORY.overwriter] })).await;
    assert_eq!(again["report"]["findings"][0]["suppressed"]["reason"], "a \"test\"\\");
}

#[tokio::test]
async fn one_race_is_reviewed_once_for_all_its_incidents_and_nobody_is_interrupted_again() {
    let (world, slack, receiver) =
        (World::new().await, Double::start(Slack::default()).await, Double::start(Receiver::default()).await);
    let more = format!(
        "{}on = ['findings']\n[sinks.chat]\n{}[sinks.hook]\n{}",
        world.pager_sink(),
        slack.settings(),
        receiver.settings()
    );
    let app = world.start(&more).await;
    app.open_incident("Q2", json!({ "trace_id": STORY.overwriter }));
    app.investigate_incident().await;
    app.investigate(&Webhook::triggered("Q2")).await;

    let [request] = &queue(&app).await["reviews"].as_array().unwrap().clone()[..] else { panic!("one request") };
    decide(&app, json!({ "id": request["id"], "decision": "accept", "reviewer": "dana" })).await;
    for incident in [INCIDENT, "Q2"] {
        assert_has(&app.notes_on(incident).concat(), "Accepted by dana");
    }
    assert_eq!((slack.vendor().posts.len(), app.pagerduty.vendor().pages.len()), (2, 1));
    assert_eq!(receiver.vendor().messages().iter().filter(|event| event.contains("finding.updated")).count(), 2);

    app.open_incident("Q3", json!({ "trace_id": STORY.overwriter }));
    app.investigate(&Webhook::triggered("Q3")).await;
    assert_has(&app.notes_on("Q3").concat(), "Accepted by dana");
    assert_eq!(queue(&app).await["reviews"], json!([]));
}

#[tokio::test]
async fn a_models_failure_waits_in_the_queue_until_somebody_looks() {
    let model = Double::start(OpenAi::that([Conduct::Says("No.")])).await;
    let app = TestApp::start(&format!("[models.default]\n{}", model.settings())).await;
    app.investigate_incident().await;
    let failure = queue(&app).await["reviews"][0].take();
    assert_eq!(failure["cause"], "model_failed");

    decide(&app, json!({ "id": failure["id"], "decision": "accept" })).await;
    let left = queue(&app).await;
    assert_eq!((left["reviews"].as_array().unwrap().len(), &left["rules"]), (1, &json!([])));
}

#[tokio::test]
async fn a_bad_decision_is_told_what_to_change_and_changes_nothing() {
    let app = TestApp::start("").await;
    let id = app.investigate_incident().await["report"]["findings"][0]["finding_id"].take();
    for (verdict, expected, cause) in [
        (json!({ "finding_id": id }), 400, "`decision`"),
        (json!({ "finding_id": id, "decision": "maybe" }), 400, "`accept`"),
        (json!({ "finding_id": id, "decision": "edit" }), 400, "needs a `summary`"),
        (json!({ "finding_id": id, "decision": "accept", "comment": "x".repeat(2001) }), 400, "limit of 2000"),
        (json!({ "decision": "accept" }), 400, "either `id`"),
        (json!({ "finding_id": "a\0", "decision": "accept" }), 404, "no finding"),
        (json!({ "id": "a\0", "decision": "accept" }), 404, "no request"),
    ] {
        let (status, reply) = app.post("/v1/reviews", verdict).await;
        assert_eq!(status, expected, "{reply}");
        assert_has(text(&reply["error"]), cause);
    }
    assert!(app.audited("reviewed").await.is_empty());
}
