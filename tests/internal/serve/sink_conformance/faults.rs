//! The vendor is throttling, down, lying or gone.

use std::time::Duration;

use serde_json::{Value, json};
use wiremock::Request;

use super::rig::{self, Rig};
use super::{InDoubt, Reader, Subject};
use crate::outbound::doubles::{Answer, Vendor, wire};
use crate::serve::app::{HEADLINE, World, assert_has, delivery, text};
use crate::telemetry::clock::Clock;
use crate::vendors::http::{self, Client};
use crate::vendors::sinks::{self, Check};

fn is_post(request: &Request) -> bool {
    // Grafana IRM is asked with a POST too.
    request.method == "POST" && !request.url.path().ends_with("GetIncident")
}

pub async fn waits_for_as_long_as_it_is_throttled(subject: Subject) {
    let rig = Rig::start(subject.inbox, "").await;
    rig.sink.fail_when(is_post, Answer::text(429, "slow down").header("retry-after", "100"));
    let id = rig.app.fire(&rig.race()).await;
    rig.app.idle().await;
    rig.sink.recover();

    let asked = rig.sink.requests().len();
    rig.app.advance(Duration::from_secs(99)).await;
    assert_eq!((rig.sink.requests().len(), rig.messages().len()), (asked, 0));
    rig.app.advance(Duration::from_secs(2)).await;
    assert_has(&rig.message(), HEADLINE);
    assert_eq!(delivery(&rig.app.investigation(&id).await, "subject")["state"], "delivered");
}

pub async fn outlasts_a_server_error(subject: Subject) {
    post_is_lost(Rig::start(subject.inbox, "").await).await;
}

pub async fn reads_past_an_empty_page_before_it_posts_again(mut subject: Subject) {
    subject.inbox.add_chatter();
    post_is_lost(Rig::start(subject.inbox, "").await).await;
}

async fn post_is_lost(rig: Rig) {
    rig.sink.fail_when(is_post, Answer::text(503, "maintenance"));
    let id = rig.app.fire(&rig.race()).await;
    rig.app.idle().await;
    rig.sink.recover();
    rig.app.run_to_the_end().await;

    let delivery = delivery(&rig.app.investigation(&id).await, "subject").clone();
    assert_eq!(delivery["state"], "delivered", "{delivery}");
    assert_has(&rig.message(), HEADLINE);
}

pub async fn takes_no_error_under_a_200_for_success(subject: Subject) {
    let rig = Rig::start(subject.inbox, "").await;
    let bodies = subject.error_in_200.map_or(vec!["anything"], |error| vec![error, "<html>Sign in</html>"]);
    for body in bodies {
        rig.sink.fail_when(is_post, Answer::text(200, body));
        let expected = if subject.error_in_200.is_some() { "failed" } else { "delivered" };
        assert_eq!(rig.deliver().await["state"], expected, "{body}");
    }
}

pub async fn survives_a_hang_after_acceptance(subject: Subject) {
    let rig = Rig::start(subject.inbox, "timeout = '2s'").await;
    rig.sink.vendor().next_receipt = Some(Answer::hang());
    assert_settled(&rig, &rig.deliver().await, subject.in_doubt);
    assert_has(&json!(rig.app.audit().await).to_string(), "did not answer within 2s");
}

pub async fn survives_a_reset_after_acceptance(subject: Subject) {
    let sink = rig::double(subject.inbox).await;
    let relay = wire::relay(sink.url()).await;
    let settings = sink.vendor().settings(&relay);
    let rig = Rig::in_world(World::new().await, sink, &settings).await;
    rig.sink.vendor().next_receipt = Some(Answer::text(wire::CUT, ""));
    assert_settled(&rig, &rig.deliver().await, subject.in_doubt);
    assert_has(&json!(rig.app.audit().await).to_string(), "broke off its reply");
}

pub async fn finds_its_note_on_the_last_page(subject: Subject) {
    let rig = Rig::start(subject.inbox, "").await;
    rig.sink.vendor().next_receipt = Some(Answer::text(502, "bad gateway"));
    let id = rig.app.fire(&rig.race()).await;
    rig.app.idle().await;
    rig.sink.vendor().inbox.add_chatter();
    rig.app.run_to_the_end().await;
    assert_settled(&rig, delivery(&rig.app.investigation(&id).await, "subject"), subject.in_doubt);
}

/// The message arrived, and its receipt did not.
#[track_caller]
fn assert_settled(rig: &Rig, delivery: &Value, in_doubt: InDoubt) {
    let mut messages = rig.messages();
    match in_doubt {
        InDoubt::GivesUp => assert_gave_up(delivery),
        _ => assert_eq!(delivery["state"], "delivered", "{delivery}"),
    }
    if in_doubt == InDoubt::Repeats {
        messages.dedup();
    }
    assert_eq!(messages.len(), 1, "{messages:#?}");
}

#[track_caller]
fn assert_gave_up(delivery: &Value) {
    assert_eq!(delivery["state"], "failed");
    assert_has(text(&delivery["reason"]), "It may have arrived");
}

/// Why the sink got nothing. One that has private incidents fails sooner, when it is asked about this one.
#[track_caller]
fn failure(investigation: &Value) -> &str {
    let failed = if investigation["state"] == "done" { delivery(investigation, "subject") } else { investigation };
    assert_eq!(failed["state"], "failed");
    text(&failed["reason"])
}

pub async fn follows_no_redirect(subject: Subject) {
    let rig = Rig::start(subject.inbox, "").await;
    let elsewhere = rig.app.grafana.url();
    rig.sink.fail_when(|_| true, Answer::text(307, "").header("location", &elsewhere));
    assert_has(failure(&rig.app.investigate(&rig.race()).await), "Set `url`");
    let retries = if matches!(subject.reader, Reader::Machine) { 93 } else { 0 };
    assert_eq!(rig.app.audited("delivery_deferred").await.len(), retries);
    assert!(rig.app.grafana.requests().is_empty());
}

pub async fn stops_reading_a_reply_that_is_too_large(subject: Subject) {
    let settings = subject.inbox.settings(&wire::flooding().await) + "timeout = '2m'";
    let rig = Rig::in_world(World::new().await, rig::double(subject.inbox).await, &settings).await;
    let investigation = rig.app.investigate(&rig.race()).await;
    assert_has(failure(&investigation), "sent a reply of over");
    assert_has(failure(&investigation), "`url`");
}

pub async fn keeps_secrets_out_of_errors(subject: Subject) {
    let rig = Rig::start(subject.inbox, "").await;
    rig.sink.vendor().echoes = true;
    let investigation = rig.app.investigate(&rig.race()).await;
    assert_has(failure(&investigation), "[secret]");

    let kept = format!("{investigation} {} {}", json!(rig.app.audit().await), check(&rig.sink.settings()).await);
    for secret in rig.sink.requests().iter().flat_map(rig::credentials).chain(["s3cret".into()]) {
        assert!(!kept.contains(&secret), "{secret} is in {kept}");
    }
}

pub async fn is_checked_without_posting(subject: Subject) {
    let sink = rig::double(subject.inbox).await;
    let (right, wrong) = (check(&sink.settings()).await, check(&sink.settings().replace("s3cret", "wrong")).await);
    assert_eq!(sink.vendor().inbox.messages(), [""; 0]);
    let Some(cure) = subject.cure_for_key else {
        return assert!(right.starts_with("untried") && sink.requests().is_empty(), "{right}");
    };
    assert_eq!(right, "passed");
    assert_has(&wrong, "answered 40");
    assert_has(&wrong, cure);

    sink.fail_when(|_| true, Answer::text(200, "<html>Sign in</html>"));
    assert_ne!(check(&sink.settings()).await, "passed");
}

async fn check(settings: &str) -> String {
    check_sink(settings).await.unwrap()
}

/// Tries the sink that these keys describe, as `doctor` does, and says how it went.
async fn check_sink(keys: &str) -> anyhow::Result<String> {
    let client = Client::with_settings(Clock::system(), &http::Settings::default())?;
    let sink = toml::from_str::<sinks::Settings>(keys)?.connect("subject", &client, std::path::Path::new(""));
    Ok(match sink.check().await {
        Check::Passed | Check::PassedExcept(_) => "passed".into(),
        Check::Untried(why) => format!("untried: {why}"),
        Check::Failed { failure, fix } => format!("failed: {failure}. {fix}"),
    })
}
