//! Decisions on findings, and all that follows from one.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::app::{HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, eventually, text};
use super::doubles::Inbox;
use super::doubles::receiver::Receiver;
use super::doubles::slack::Slack;
use super::process::racemark;
use super::senders::Webhook;
use crate::outbound::doubles::models::{Conduct, OpenAi};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double, wire};
use crate::outbound::scene::{Run, at};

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

fn siem_statuses(app: &TestApp) -> Vec<String> {
    app.siem().iter().map(|event| text(&event["status"]).to_owned()).collect()
}

async fn investigate_refunds(app: &TestApp) -> Value {
    let clues =
        json!({ "trace_ids": [Run::trace_id(1), Run::trace_id(2)], "to": at(60), "incident": { "notes": INCIDENT } });
    app.investigate_anomaly(clues).await
}

/// Two refunds of one order, seen through a source that is said to be sampled, and so cannot prove it.
async fn possible_double_refund() -> (TestApp, Value) {
    let world = World::at(at(600)).await;
    let manifest = "tools.refund = { op = 'create', resource = 'refunds/{args.order}' }";
    std::fs::write(world.path("manifest.toml"), manifest).unwrap();
    *world.tempo.vendor() = Tempo::default();
    for (run, id) in [(Run::new(1, "a1", 0), "re_1"), (Run::new(2, "b7", 2), "re_2")] {
        let refund = run.calls("refund", json!({ "order": "O-1", "amount": 40 }), json!({ "id": id }));
        world.tempo.vendor().push(&refund.otlp());
    }
    world.open_incident(INCIDENT, json!({}));

    let config = world.usual_config().replace("[sinks.siem]", "sampled = true\n[sinks.siem]");
    let app = world.start_with_only(&config).await;
    let investigation = investigate_refunds(&app).await;
    assert_eq!(investigation["report"]["findings"][0]["evidence"], "possible");
    (app, investigation)
}

#[tokio::test]
async fn a_finding_that_was_rejected_while_possible_is_told_and_reviewed_again_once_it_is_proven() {
    let (app, possible) = possible_double_refund().await;
    let finding = &possible["report"]["findings"][0]["finding_id"];
    decide(&app, json!({ "finding_id": finding, "decision": "reject" })).await;
    assert_has(&app.note(), "Rejected in review");

    let app = app.stop().await.start("").await;
    let proven = investigate_refunds(&app).await;
    assert_eq!((&proven["report"]["findings"][0]["finding_id"], &proven["decisions"]), (finding, &json!({})));
    assert!(app.note().contains("(proven)") && !app.note().contains("Rejected"), "{}", app.note());
    assert_eq!(siem_statuses(&app).last().unwrap(), "New");
    let [request] = &queue(&app).await["reviews"].as_array().unwrap().clone()[..] else { panic!("one request") };
    assert_eq!((text(&request["cause"]), &request["investigation_id"]), ("stronger_evidence", &proven["id"]));

    // A decision on the proof stands, however often it is found again.
    decide(&app, json!({ "id": request["id"], "decision": "reject" })).await;
    assert!(app.note().contains("(proven)") && app.note().contains("Rejected in review"), "{}", app.note());
    assert_eq!(investigate_refunds(&app).await["decisions"][text(finding)]["decision"], "reject");
    assert_eq!((&queue(&app).await["reviews"], app.audited("decision_lapsed").await.len()), (&json!([]), 1));
}

#[tokio::test]
async fn a_proven_finding_cannot_be_rejected_from_an_investigation_that_shows_it_as_possible() {
    let (app, possible) = possible_double_refund().await;
    let app = app.stop().await.start("").await;
    let proven = investigate_refunds(&app).await;
    assert_has(&app.note(), "(proven)");
    assert_eq!(queue(&app).await["reviews"][0]["investigation_id"], proven["id"]);

    let finding = &possible["report"]["findings"][0]["finding_id"];
    let verdict = json!({ "finding_id": finding, "investigation_id": possible["id"], "decision": "reject" });
    let (status, reply) = app.post("/v1/reviews", verdict).await;
    assert_eq!((status, app.audited("reviewed").await.len()), (409, 0));
    assert_has(text(&reply["error"]), text(&proven["id"]));
}

#[tokio::test]
async fn a_decision_follows_the_call_at_fault_when_its_finding_gets_another_id() {
    let app = TestApp::start("").await;
    let first = app.investigate_incident().await["report"]["findings"][0]["finding_id"].take();

    // The id is made from the resource's pattern too.
    let manifest = std::fs::read_to_string(app.path("manifest.toml")).unwrap();
    std::fs::write(app.path("manifest.toml"), manifest.replace("inventory/", "stock/")).unwrap();
    let app = app.stop().await.start("").await;
    app.open_incident("Q2", json!({ "trace_id": STORY.overwriter }));
    let second = app.investigate(&Webhook::triggered("Q2")).await["report"]["findings"][0]["finding_id"].take();
    assert!(second.is_string() && second != first);
    assert_eq!(queue(&app).await["reviews"].as_array().unwrap().len(), 1);

    decide(&app, json!({ "finding_id": second, "decision": "accept", "reviewer": "dana" })).await;
    assert_has(&app.note(), "Accepted by dana");
    decide(&app, json!({ "finding_id": first, "decision": "reject" })).await;
    assert_has(&app.notes_on("Q2").concat(), "Rejected in review");
    assert_eq!(queue(&app).await["reviews"], json!([]));
}

#[tokio::test]
async fn what_is_sent_after_a_rejection_never_says_otherwise() {
    let receiver = Double::start(Receiver::default()).await;
    receiver.fail_when(|_| true, Answer::text(503, "down").header("retry-after", "600"));
    let app = TestApp::start(&format!("[sinks.hook]\n{}", receiver.settings())).await;
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    let finding = app.investigation(&id).await["report"]["findings"][0]["finding_id"].take();
    assert_eq!(app.post("/v1/reviews", json!({ "finding_id": finding, "decision": "accept" })).await.0, 201);
    app.idle().await;

    receiver.recover();
    decide(&app, json!({ "finding_id": finding, "decision": "reject" })).await;
    let received = receiver.vendor().by_id.clone();
    let mut told =
        Vec::from_iter(received.values().map(|event| [text(&event["type"]), text(&event["data"]["status"])]));
    told.sort();
    assert_eq!(told, [["finding.created", "Suppressed"], ["finding.updated", "Suppressed"]]);
}

#[tokio::test]
async fn a_rejection_made_while_a_job_is_at_work_is_in_the_note_that_the_job_writes() {
    let (model, (may_answer, answer)) = (Double::start(OpenAi::default()).await, watch::channel(false));
    let (server, (is_asked, mut asked)) = (model.url(), watch::channel(false));
    let relay = wire::serve(move |mut client| {
        let (server, mut answer) = (server.clone(), answer.clone());
        is_asked.send_replace(true);
        async move {
            answer.wait_for(|may| *may).await.ok();
            let mut server = TcpStream::connect(server.trim_start_matches("http://")).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
        }
    });
    let settings = model.settings().replace(&model.url(), &relay.await);
    let app = World::settled().await.start(&format!("[models.default]\n{settings}deadline = '1h'")).await;
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    asked.wait_for(|is| *is).await.unwrap();
    let finding = app.investigation(&id).await["report"]["findings"][0]["finding_id"].take();
    assert_eq!(app.post("/v1/reviews", json!({ "finding_id": finding, "decision": "reject" })).await.0, 201);
    app.advance_without_waiting(Duration::from_secs(3));
    eventually(async || app.notes_on(INCIDENT).pop().filter(|note| note.contains("Rejected in review"))).await;

    may_answer.send_replace(true);
    app.run_to_the_end().await;
    assert_eq!(app.audited("model_asked").await.len(), 1);
    assert_has(&app.note(), "Rejected in review");
}

#[tokio::test]
async fn retry_does_not_send_an_overturned_decision() {
    let receiver = Double::start(Receiver::default()).await;
    let app = TestApp::start(&format!("[sinks.hook]\n{}", receiver.settings())).await;
    let investigation = app.investigate_incident().await;
    let finding = &investigation["report"]["findings"][0]["finding_id"];
    receiver.fail_when(|_| true, Answer::text(503, "down"));
    decide(&app, json!({ "finding_id": finding, "decision": "accept" })).await;
    assert_eq!(app.audited("delivery_failed").await.len(), 1);
    receiver.recover();
    decide(&app, json!({ "finding_id": finding, "decision": "reject" })).await;

    let retry = racemark(&["retry", "--config"]).arg(app.path("racemark.toml")).output().unwrap();
    assert_has(&String::from_utf8_lossy(&retry.stderr), "no failed work");
    let deliveries = app.investigation(text(&investigation["id"])).await["deliveries"].take();
    assert_eq!(deliveries.as_array().unwrap().iter().filter(|it| it["state"] == "superseded").count(), 1);
}
