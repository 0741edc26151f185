//! The pages, in a real headless Chromium. `.ci/browser` installs it.

mod webdriver;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use self::webdriver::{Browser, ENTER};
use crate::outbound::doubles::models::{Conduct, OpenAi};
use crate::outbound::doubles::recorded::MANIFEST;
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double};
use crate::outbound::scene::{Run, at};
use crate::serve::app::{ACCESS_TOKEN, STORY, TestApp, World, assert_has, eventually, reply_to, text};
use crate::serve::causes::prevent;
use crate::serve::otlp;
use crate::serve::process::racemark;
use crate::serve::senders::client;

async fn sign_in(browser: &Browser, page: &str, token: &str) {
    browser.open(page).await;
    enter(browser, token).await;
}

async fn enter(browser: &Browser, token: &str) {
    browser.press("[name=name]", "Dana").await;
    browser.press("[name=token]", &format!("{token}{ENTER}")).await;
    browser.await_text("Sign out").await;
}

#[tokio::test]
#[ignore = "needs Chromium: run by .ci/browser"]
async fn the_demos_incident_is_opened_explored_and_reviewed() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = racemark(&["demo"]).env("TMPDIR", folder.path()).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(demo.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let printed = lines.take_while(|line| !line.contains("Ctrl-C")).collect::<Vec<_>>().join("\n");
    let word = |start: &str| printed.split([' ', '\n', '\'']).find(|word| word.contains(start)).unwrap();
    let (link, token) = (word("/sign-in?"), printed.split("Bearer ").nth(1).unwrap().split('\'').next().unwrap());
    let origin = link.split("/sign-in").next().unwrap();

    let browser = Browser::start().await;
    browser.open(link).await;
    assert_has(&browser.visible_text().await, "Lost update on inventory/SKU-42");
    browser.click(".who button").await;
    browser.await_text("Your name").await;

    sign_in(&browser, &format!("{origin}/"), token).await;
    browser.click("#investigations a").await;
    browser.await_text("Audit trail").await;
    assert!(!browser.visible_text().await.contains(r#""count": 97"#));
    browser.click("a.bar-3 text.action").await;
    assert_has(&browser.visible_text().await, r#""count": 97"#);
    browser.press(".step-2 summary", ENTER).await;
    let both = browser.visible_text().await;
    assert!(both.contains(r#""count": 95"#) && both.contains(r#""count": 97"#));

    browser.click("[value=accept]").await;
    browser.await_text("Accepted by Dana").await;
    browser.click(".edit summary").await;
    browser.press("[name=summary]", " Recount it.").await;
    // The sign-in ends while they type.
    browser.forget_cookies().await;
    browser.click("[value=accept]").await;
    browser.await_text("What you typed is kept").await;
    enter(&browser, token).await;
    browser.click("[value=accept]").await;
    browser.await_text("Edited by Dana").await;
    assert_has(&browser.visible_text().await, "Recount it.");
    browser.press("[name=comment]", "Only a demo").await;
    browser.click("[value=reject]").await;
    browser.await_text("Suppress on this record").await;
    browser.click(".manifest summary").await;
    browser.await_text("[[suppress]]").await;
    browser.click("[value=this_record]").await;
    browser.await_text("Dana has suppressed this fault").await;

    let page = browser.visible_text().await;
    let log = reply_to(client().get(format!("{origin}/v1/audit")).bearer_auth(token)).await.1;
    let decisions = log["events"].as_array().unwrap().iter().filter(|row| row["event"] == "reviewed");
    let decisions: Vec<_> = decisions.map(|row| text(&row["detail"]["decision"])).collect();
    assert_eq!(decisions, ["accept", "edit", "reject"]);
    decisions.iter().for_each(|decision| assert_has(&page, &format!("{decision} · Dana")));
    assert!(browser.violations().await.is_empty());
    demo.kill().and_then(|()| demo.wait()).unwrap();
}

#[tokio::test]
#[ignore = "needs Chromium: run by .ci/browser"]
async fn markup_from_anywhere_shows_as_text() {
    let world = World::new().await;
    let story = STORY.json.replace("SKU-42", "<u>argument</u>").replace("get_inventory_count", "</svg><u>tool</u>");
    *world.tempo.vendor() = Tempo::default();
    world.tempo.vendor().push(&serde_json::from_str(&story).unwrap());
    fs::write(world.path("manifest.toml"), MANIFEST.replace("get_inventory_count", "'</svg><u>tool</u>'")).unwrap();
    let marks_up = Conduct::Edits(|answer| answer["findings"][0]["recommendation"] = "</textarea><u>model</u>".into());
    let model = Double::start(OpenAi::that([marks_up])).await;
    let app = world.start(&format!("[models.default]\n{}", model.settings())).await;
    let clues = json!({ "title": "</title><u>title</u>", "service": "\"><u>service</u>", "trace_ids": [STORY.overwriter, STORY.seller] });
    let id = app.investigate_anomaly(clues).await["id"].take();

    let browser = Browser::start().await;
    sign_in(&browser, &app.url(), ACCESS_TOKEN).await;
    for (page, parts) in [
        (format!("/investigations/{}", text(&id)), &["title", "service", "argument", "tool", "model"][..]),
        ("/".into(), &["title", "service", "argument"]),
        ("/reviews".into(), &["title", "service", "argument"]),
    ] {
        browser.open(&(app.url() + &page)).await;
        let shown = browser.visible_text().await;
        parts.iter().for_each(|part| assert_has(&shown, &format!("<u>{part}</u>")));
        assert_eq!(browser.evaluate("document.querySelectorAll('u, script').length").await, 0);
    }
}

#[tokio::test]
#[ignore = "needs Chromium: run by .ci/browser"]
async fn a_failed_delivery_is_retried_from_the_page() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_when(|request| request.method == "POST", Answer::text(403, "read only"));
    let page = format!("{}/investigations/{}", app.url(), text(&app.investigate_incident().await["id"]));
    app.pagerduty.recover();

    let browser = Browser::start().await;
    sign_in(&browser, &format!("{page}?from=10:00#deliveries"), ACCESS_TOKEN).await;
    assert_eq!(browser.evaluate("location.search + location.hash").await, "?from=10:00#deliveries");
    assert_has(&browser.visible_text().await, "read only");
    browser.click("#deliveries button").await;
    browser.await_text("requeued").await;
    app.run_to_the_end().await;
    assert_has(&app.note(), "lost update");
    // The page reloads by itself.
    eventually(async || {
        browser.evaluate("document.querySelector('#deliveries .queued')").await.is_null().then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Chromium: run by .ci/browser"]
async fn every_page_fits_a_phone_and_a_desktop() {
    let world = World::at(at(1800)).await;

    let mut runs = vec![
        Run::new(1, "a1", -600).reads("SKU-42", 100),
        Run::new(2, "b7", -300).reads("SKU-42", 100).writes("SKU-42", 95),
        Run::new(3, "a1", 0).writes("SKU-42", 97),
        Run::new(4, "c2", -7200).reads("SKU-7", 10).writes("SKU-7", 9),
    ];
    runs.extend(
        (0..200)
            .map(|n| Run::new(100 + n, &format!("buyer-{n}"), -3600).reads("SKU-1", 500).writes("SKU-1", 499 - n % 3)),
    );
    runs.iter().for_each(|run| world.tempo.vendor().push(&run.otlp()));
    let app = world.start("").await;

    let mut pages = vec![("list", String::new()), ("queue", "reviews".into()), ("tools", "tools".into())];
    for (name, title, trace, to) in [
        ("clean", "Checkout latency above 2 s", 4, -7000),
        ("inconclusive", "Refunds are failing", 9, -20_000),
        ("pile-up", "SKU-1 oversold in the flash sale", 100, -3500),
        ("lost-update", "Oversell rate above 2%", 3, 60),
    ] {
        let clues =
            json!({ "title": title, "service": "ops-agent", "trace_ids": [Run::trace_id(trace)], "to": at(to) });
        pages.push((name, format!("investigations/{}", text(&app.investigate_anomaly(clues).await["id"]))));
    }
    let (_, summary) =
        app.post("/v1/summaries", json!({ "service": "ops-agent", "from": at(-1000), "to": at(60) })).await;
    app.run_to_the_end().await;
    pages.extend([("summaries", "summaries".into()), ("summary", format!("summaries/{}", text(&summary["id"])))]);

    let browser = Browser::start().await;
    sign_in(&browser, &app.url(), ACCESS_TOKEN).await;
    for (name, page) in pages {
        assert_fits(&browser, name, &format!("{}/{page}", app.url())).await;
    }
}

#[tokio::test]
#[ignore = "needs Chromium: run by .ci/browser"]
async fn a_cause_is_searched_repaired_and_resolved_with_one_finding_and_with_five_thousand() {
    for count in [1, 5000] {
        let app = World::at(at(1800)).await.start("").await;
        // One fetch has a minute, which is too little for them all in a debug build on a busy machine.
        let mut investigation = Value::Null;
        for numbers in Vec::from_iter(1..=count).chunks(500) {
            *app.tempo.vendor() = Tempo::default();
            numbers.chunks(50).for_each(|numbers| lose_updates(&app, numbers));
            prevent(&app, 9000, 30, "1.10.0");
            let clues = json!({ "title": "Oversell rate above 2%", "service": "ops-agent", "to": at(60) });
            investigation = app.investigate_anomaly(clues).await;
            // Until then, its searches are cached.
            app.advance(Duration::from_mins(10)).await;
        }
        assert_eq!(app.get("/v1/causes").await.1["causes"][0]["records"], count);
        let last = investigation["report"]["findings"].as_array().unwrap().last().unwrap();

        let browser = Browser::start().await;
        sign_in(&browser, &app.url(), ACCESS_TOKEN).await;
        let incident = format!("investigations/{}", text(&investigation["id"]));
        for (name, page) in [
            ("list", String::new()),
            ("causes", "causes".into()),
            ("queue", "reviews".into()),
            ("finding", format!("{incident}?finding={}", text(&last["finding_id"]))),
            ("incident", incident),
            ("cause", format!("causes/{}", text(&last["fingerprint"]))),
        ] {
            assert_fits(&browser, &format!("{count}-{name}"), &format!("{}/{page}", app.url())).await;
            assert!(browser.evaluate("document.querySelectorAll('*').length").await.as_u64() < Some(2000), "{name}");
        }
        if count > 1 {
            browser.press("#records [name=q]", &format!("SKU-4321{ENTER}")).await;
            eventually(async || (browser.evaluate("location.search").await == "?q=SKU-4321").then_some(())).await;
        }
        browser.click("[value=repaired]").await;
        browser.await_text("Marked as repaired by Dana").await;
        browser.press("form:has([value=resolve]) [name=text]", &format!("1.10.0{ENTER}")).await;
        browser.await_text("Resolved by Dana in version 1.10.0").await;
    }
}

#[tokio::test]
#[ignore = "needs Chromium: run by .ci/browser"]
async fn the_first_page_of_the_built_in_store_fits_before_and_after_its_first_race() {
    let (app, browser, [overwriter, seller]) = (otlp::start().await, Browser::start().await, otlp::race());
    sign_in(&browser, &app.url(), ACCESS_TOKEN).await;
    assert_fits(&browser, "no-spans", &app.url()).await;
    for (name, request, words) in
        [("some-spans", seller, "No race has been found"), ("first-race", overwriter, "lost update")]
    {
        otlp::send(&app, &request).await;
        app.run_to_the_end().await;
        assert_fits(&browser, name, &app.url()).await;
        assert_has(&browser.visible_text().await, words);
    }
}

/// One on each record, in three traces.
fn lose_updates(world: &World, numbers: &[u32]) {
    let first = numbers[0];
    let run = |place: u32, session: &str, seconds, calls: fn(Run, &str) -> Run| {
        let run = Run::new(3 * first + place, &format!("{session}{first}"), seconds).with("service.version", "1.9.0");
        let run = numbers.iter().fold(run, |run, number| calls(run, &format!("SKU-{number}")));
        world.tempo.vendor().push(&run.otlp());
    };
    run(0, "a", -900, |run, sku| run.reads(sku, 100));
    run(1, "b", -600, |run, sku| run.reads(sku, 100).writes(sku, 95));
    run(2, "a", -200, |run, sku| run.writes(sku, 97));
}

/// It leaves a picture at each width in `target/tmp`.
async fn assert_fits(browser: &Browser, name: &str, url: &str) {
    for (width, scheme) in [(375, "dark"), (1200, "light")] {
        browser.emulate(width, scheme).await;
        browser.open(url).await;
        browser.photograph(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{width}.png"))).await;
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, width, "{name}");
    }
    assert!(browser.violations().await.is_empty());
}
