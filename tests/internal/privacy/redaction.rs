//! What becomes of private data that is planted in a trace, an incident and a model's answer.

use std::collections::BTreeMap;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};
use wiremock::Request;

use super::billing::{self, ADA, API_KEY, BADGE, CARD, SPACED_CARD, STREET, open_incident, resources};
use crate::outbound::doubles::models::{Conduct, OpenAi, RECOMMENDATION, prompt};
use crate::outbound::doubles::{Answer, Double, parameter};
use crate::serve::app::{ACCESS_TOKEN, INCIDENT, TestApp, assert_has, eventually, reply_to, text};
use crate::serve::process::{Server, log};
use crate::serve::senders::{Webhook, anomaly};

/// Pieces, so that a value that was cut before it was masked is found too.
const PIECES: [&str; 7] = ["4539148", "3436467", "4539 1488", "lovelace", "babbage", "customer.example", "9fQ2xV7m"];

fn leaks(text: &str) -> Vec<&'static str> {
    PIECES.into_iter().filter(|piece| text.contains(piece)).collect()
}

fn written_out(requests: Vec<Request>) -> String {
    let whole = |request: Request| {
        format!("{} {:?} {}\n", request.url, request.headers, String::from_utf8_lossy(&request.body))
    };
    requests.into_iter().map(whole).collect()
}

/// Takes an incident through the real binary, and returns everything that it stored, logged, showed or sent.
async fn outputs(more_config: &str) -> (Value, BTreeMap<&'static str, String>) {
    let world = billing::world().await;
    let blurts = Conduct::Edits(|answer| *answer = format!("{ADA} paid with {CARD}, under {API_KEY}").into());
    let model = Double::start(OpenAi::that([blurts, Conduct::Faithful])).await;
    let names_ada =
        |request: &Request| parameter(request, "q").is_some_and(|query| query.contains(r"lovelace@customer\\"));
    world.tempo.fail_when(names_ada, Answer::text(400, &format!("cannot search for {ADA}")));
    let config = format!(
        "{}{}{}on = ['findings']\nmin_severity = 'low'\n[models.default]\n{}{more_config}",
        world.usual_config(),
        world.graphs_sink(),
        world.pager_sink(),
        model.settings(),
    );
    let server = Server::start(&world, &config, &[("RUST_LOG", "debug")]).await;

    // A title is cut at 300 characters, which is inside this one's card number.
    let title = format!("{:.<288} {SPACED_CARD}", format!("{ADA} was charged twice on {SPACED_CARD} "));
    let webhook = open_incident(&world, INCIDENT, &title, json!({ "session_id": ADA }));
    let id = webhook.post(&server.url).await.1["id"].clone();
    let get = |route: &str| {
        reqwest::Client::new().get(format!("{}{route}/{}", server.url, text(&id))).bearer_auth(ACCESS_TOKEN)
    };
    let investigation = eventually(async || {
        let investigation = reply_to(get("/v1/investigations")).await.1;
        let is_sent = investigation["deliveries"].as_array()?.iter().all(|sent| sent["state"] == "delivered");
        (investigation["state"] == "done" && is_sent).then_some(investigation)
    })
    .await;
    let page = get("/investigations").send().await.unwrap().text().await.unwrap();
    drop(server);

    assert_has(&world.note(), RECOMMENDATION);
    let outputs = BTreeMap::from([
        ("the database", billing::database(&world)),
        ("the log", log(&world)),
        ("the API", investigation.to_string()),
        ("the page", page),
        ("the prompts", written_out(model.requests())),
        ("PagerDuty", written_out(world.pagerduty.requests())),
        ("Grafana", written_out(world.grafana.requests())),
        ("the SIEM", fs::read_to_string(world.path("findings.jsonl")).unwrap()),
    ]);
    (investigation, outputs)
}

#[tokio::test]
async fn planted_values_reach_nothing_and_two_customers_stay_two() {
    let (investigation, outputs) = outputs("").await;
    for (place, output) in &outputs {
        assert_eq!(leaks(output), [""; 0], "in {place}");
    }
    for pseudonym in ["[card:", "[email:", "[secret:"] {
        assert_has(&outputs["the database"], pseudonym);
        assert_has(&outputs["the prompts"], pseudonym);
    }

    let [one, other]: [String; 2] = resources(&investigation["report"]).try_into().unwrap();
    let customer = Regex::new(r"^customers/\[email:[0-9a-f]{12}\]$").unwrap();
    assert!(one != other && customer.is_match(&one) && customer.is_match(&other), "{one} {other}");
    // The title's customer is the customer of the finding that is linked to the incident.
    let ada = text(&investigation["title"]).split(' ').next().unwrap();
    assert_eq!(investigation["report"]["findings"][0]["affected_resource"], format!("customers/{ada}"));
}

/// The test above could not fail if the values did not travel.
#[tokio::test]
async fn without_redaction_the_same_values_reach_nearly_everything() {
    let (_, outputs) = outputs("[redaction]\nenabled = false").await;
    assert_eq!(leaks(&outputs["the database"]), PIECES);
    for (place, output) in outputs.iter().filter(|(place, _)| **place != "the log") {
        assert!(!leaks(output).is_empty(), "nothing in {place}");
    }
    assert_has(&outputs["the log"], "redaction is off");
}

async fn investigate(app: &TestApp, incident: &str) -> Value {
    app.investigate(&open_incident(app, incident, "Balances are off", json!({}))).await
}

#[tokio::test]
async fn the_generated_key_outlives_a_restart_and_belongs_to_one_database() {
    let app = billing::world().await.start("").await;
    let before = resources(&investigate(&app, "Q1").await["report"]);
    let app = app.stop().await.start("").await;
    assert_eq!(resources(&investigate(&app, "Q2").await["report"]), before);

    let elsewhere = billing::world().await.start("").await;
    assert_ne!(resources(&investigate(&elsewhere, "Q1").await["report"]), before);
}

#[tokio::test]
async fn a_configured_key_gives_the_same_pseudonyms_anywhere_and_is_not_stored() {
    let pseudonyms = async || {
        let app = billing::world().await.start("[redaction]\nkey = 'a-key-of-our-own-s3cret'").await;
        let resources = resources(&investigate(&app, INCIDENT).await["report"]);
        assert!(!billing::database(&app).contains("of-our-own"));
        resources
    };
    assert_eq!(pseudonyms().await, pseudonyms().await);
}

#[tokio::test]
async fn patterns_and_paths_hide_what_the_built_in_rules_cannot_know() {
    for (rules, is_kept) in [("", true), ("[redaction]\npatterns = ['EMP-\\d{5}']\npaths = ['result.address']", false)]
    {
        let app = billing::world().await.start(rules).await;
        investigate(&app, INCIDENT).await;
        let database = billing::database(&app);
        assert_eq!([BADGE, STREET].map(|value| database.contains(value)), [is_kept; 2], "{rules}");
    }
}

#[tokio::test]
async fn a_model_that_gets_metadata_sees_no_value_and_still_explains() {
    for (detail, sees_values) in [("", true), ("detail = 'metadata'", false)] {
        let model = Double::start(OpenAi::default()).await;
        let app = billing::world().await.start(&format!("[models.default]\n{}{detail}", model.settings())).await;
        investigate(&app, INCIDENT).await;

        let prompt = prompt(&model.requests()[0]);
        let is_balance = |word| matches!(word, "7100" | "7095" | "7097" | "7092");
        let seen = [
            prompt.split(|c: char| !c.is_alphanumeric()).any(is_balance),
            prompt.contains("St James"),
            prompt.contains("customers/[email:"),
        ];
        assert_eq!(seen, [sees_values; 3], "{prompt}");
        assert_has(&app.note(), RECOMMENDATION);
        assert_has(&app.note(), "7097");
    }
}

#[tokio::test]
async fn a_customer_whom_the_incident_names_is_still_recognised_after_a_restart() {
    let app = billing::world().await.start("").await;
    app.tempo.fail_when(|_| true, Answer::text(503, "down"));
    let data = json!({ "resources": [format!("customers/{ADA}")], "to": "2026-03-02T10:00:00Z" });
    let webhook = Webhook::standard("a1", app.now(), anomaly(data));
    let id = app.fire(&webhook).await;
    app.idle().await;

    let world = app.stop().await;
    world.tempo.recover();
    let app = world.start("").await;
    app.run_to_the_end().await;
    let investigation = app.investigation(&id).await;
    let finding = &investigation["report"]["findings"][0];
    assert_eq!(finding["affected_resource"], investigation["trigger"]["resources"][0]);
    assert_eq!(finding["relevance"], "linked", "{finding:#}");
    assert_eq!(leaks(&billing::database(&app)), [""; 0]);
}
