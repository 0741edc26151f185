//! New calls are checked with no incident, and an incident is answered from the same store.

use std::time::Duration;

use serde_json::json;

use super::{each_span, headlines, joined, note_on, notes, race, send, start};
use crate::outbound::scene::{Run, at};
use crate::serve::app::{HEADLINE, assert_has};

/// The longest that a request waits for its check.
const SOON: Duration = Duration::from_secs(2);

#[tokio::test]
async fn a_race_is_told_once_within_seconds_and_a_later_incident_gets_its_note() {
    let (app, [overwriter, seller]) = (start().await, race());
    send(&app, &overwriter).await;
    app.advance(SOON).await;
    assert_eq!(notes(&app), "");

    send(&app, &seller).await;
    app.advance(SOON).await;
    assert_eq!(headlines(&app), [HEADLINE]);
    assert_has(&notes(&app), "the count should be 92");

    // Neither a repeat nor more work on the same record tells of it again.
    send(&app, &seller).await;
    send(&app, &Run::new(3, "c", 20).reads("SKU-42", 97).writes("SKU-42", 90).otlp()).await;
    app.run_to_the_end().await;
    assert_eq!((headlines(&app).len(), app.siem().len()), (1, 1));

    app.advance(Duration::from_hours(3)).await;
    let note = note_on(&app, "SKU-42 was oversold").await;
    assert!(note.contains(HEADLINE) && note.contains("(racemark's store"), "{note}");
}

#[tokio::test]
async fn a_write_from_a_read_of_hours_ago_meets_the_write_between_them() {
    let app = start().await;
    let runs = [
        Run::new(1, "a", -20_000).reads("SKU-42", 100),
        Run::new(2, "b", -10_000).reads("SKU-42", 100).writes("SKU-42", 95),
        Run::new(3, "a", 0).writes("SKU-42", 97),
    ];
    for run in runs {
        send(&app, &run.with("service.name", "ops-agent").otlp()).await;
        app.advance(SOON).await;
    }
    assert_eq!(headlines(&app), [HEADLINE]);
}

#[tokio::test]
async fn a_rival_is_found_in_another_service_and_among_many_other_calls() {
    let (app, [overwriter, _]) = (start().await, race());
    let busy = |number| Run::new(number, &format!("s{number}"), 1).reads(&format!("SKU-9{number}"), 5).otlp();
    send(&app, &Run::new(2, "b", 1).with("service.name", "till").reads("SKU-42", 100).writes("SKU-42", 95).otlp())
        .await;
    send(&app, &joined(&Vec::from_iter((10..610).map(busy)))).await;
    app.advance(SOON).await;
    assert_eq!(app.rows_in("unchecked_traces").await, 0);

    send(&app, &overwriter).await;
    app.advance(SOON).await;
    assert_eq!(headlines(&app), [HEADLINE]);
}

#[tokio::test]
async fn a_trace_is_not_suspected_while_its_root_may_still_bring_its_session() {
    let app = start().await;
    send(&app, &Run::new(1, "a", 0).reads("SKU-42", 100).otlp()).await;
    let [root, write] = &each_span(&Run::new(2, "a", 1).writes("SKU-42", 97).otlp())[..] else { panic!("two spans") };
    send(&app, write).await;
    app.advance(Duration::from_secs(30)).await;
    send(&app, root).await;
    app.run_to_the_end().await;
    assert_eq!(notes(&app), "");
    assert_has(&app.page("/metrics").await, r#"racemark_writes_without_read_total{service="ops-agent"} 0"#);
}

#[tokio::test]
async fn a_write_is_not_called_unread_while_an_earlier_trace_of_its_session_may_be_late() {
    let app = start().await;
    for number in [1, 2] {
        send(&app, &Run::new(number, &format!("s{number}"), 1).writes(&format!("SKU-{number}"), 97).otlp()).await;
    }
    app.advance(Duration::from_secs(30)).await;
    send(&app, &Run::new(3, "s1", 0).reads("SKU-1", 100).otlp()).await;
    app.run_to_the_end().await;
    assert_eq!(headlines(&app), ["MEDIUM: write without a read on inventory/SKU-2 (possible)"]);
    assert_has(&app.page("/metrics").await, r#"racemark_writes_without_read_total{service="ops-agent"} 1"#);
}

#[tokio::test]
async fn a_trace_whose_root_never_comes_is_judged_once_it_has_settled() {
    let app = start().await;
    send(&app, &each_span(&Run::new(2, "a", 5).writes("SKU-42", 97).otlp())[1]).await;
    app.advance(SOON).await;
    assert_eq!(notes(&app), "");
    app.run_to_the_end().await;
    assert_has(&headlines(&app)[0], "write without");
}

#[tokio::test]
async fn a_rival_is_found_among_hundreds_of_reads_of_its_record() {
    let app = start().await;
    let looks = (10..310).map(|number| {
        Run::new(number, &format!("s{number}"), i64::from(number) - 400)
            .reads("SKU-42", if number < 160 { 100 } else { 95 })
    });
    let others =
        [Run::new(1, "a", -500).reads("SKU-42", 100), Run::new(2, "b", -241).reads("SKU-42", 100).writes("SKU-42", 95)];
    send(&app, &joined(&Vec::from_iter(looks.chain(others).map(|run| run.otlp())))).await;
    app.advance(SOON).await;
    send(&app, &Run::new(3, "a", 0).writes("SKU-42", 97).otlp()).await;
    app.advance(SOON).await;
    assert_eq!(headlines(&app), [HEADLINE]);
}

#[tokio::test]
async fn a_pile_up_is_told_once_and_its_figure_follows_every_writer_in_any_order() {
    for order in [[1, 2, 3, 4, 5], [5, 4, 3, 2, 1]] {
        let app = start().await;
        for number in order {
            let read = Run::new(number, &format!("s{number}"), 0).reads("SKU-42", 100);
            let write = Run::new(10 + number, &format!("s{number}"), number.into()).writes("SKU-42", 100 - number);
            send(&app, &joined(&[read.otlp(), write.otlp()])).await;
            app.advance(SOON).await;
        }
        assert_eq!(headlines(&app), [HEADLINE]);
        let cause = app.get("/v1/causes").await.1["causes"][0]["fingerprint"].take();
        let record = app.get(&format!("/v1/causes/{}", cause.as_str().unwrap())).await.1["damaged_records"][0].take();
        assert_eq!(["observed", "missing", "expected"].map(|figure| &record[figure]), ["95", "-10", "85"], "{order:?}");
    }
}

#[tokio::test]
async fn a_read_that_comes_late_is_waited_for_or_else_withdraws_the_finding() {
    let [early, rival] =
        [Run::new(1, "a", -9).reads("SKU-42", 100), Run::new(2, "b", -5).reads("SKU-42", 100).writes("SKU-42", 95)];
    let before = joined(&[early.otlp(), rival.otlp()]);

    let app = start().await;
    let [root, read, write] = &each_span(&Run::new(3, "a", 0).reads("SKU-42", 95).writes("SKU-42", 92).otlp())[..]
    else {
        panic!("three spans")
    };
    let session = json!({ "key": "gen_ai.conversation.id", "value": { "stringValue": "a" } });
    let mut write = write.clone();
    write["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"].as_array_mut().unwrap().push(session);
    send(&app, &joined(&[before.clone(), write])).await;
    app.advance(3 * SOON).await;
    send(&app, &joined(&[read.clone(), root.clone()])).await;
    app.run_to_the_end().await;
    assert_eq!(notes(&app), "");

    // In a trace of its own, nothing shows that it is missing.
    let app = start().await;
    send(&app, &joined(&[before, Run::new(4, "a", 1).writes("SKU-42", 92).otlp()])).await;
    app.advance(3 * SOON).await;
    assert_eq!(headlines(&app), [HEADLINE]);
    send(&app, &Run::new(3, "a", 0).reads("SKU-42", 95).otlp()).await;
    app.run_to_the_end().await;
    assert_eq!(app.audited("reviewed").await[0]["detail"]["decision"], "reject");
    assert_eq!((app.get("/v1/causes").await.1["causes"].take(), app.siem().len()), (json!([]), 2));
}

#[tokio::test]
async fn a_trace_that_is_checked_as_it_arrives_is_checked_again() {
    let (app, [overwriter, seller]) = (start().await, race());
    let mut spans = each_span(&overwriter);
    send(&app, &seller).await;
    send(&app, &spans.remove(2)).await;
    app.advance(SOON / 4).await;
    send(&app, &joined(&spans)).await;
    app.advance(SOON / 4).await;
    assert_eq!((notes(&app), app.rows_in("unchecked_traces").await > 1), (String::new(), true));
    app.advance(SOON).await;
    assert_eq!(headlines(&app), [HEADLINE]);
}

#[tokio::test]
async fn two_replicas_that_each_get_half_of_a_race_tell_it_once() {
    let (app, [overwriter, seller]) = (start().await, race());
    let other = app.another_replica().await;
    send(&app, &overwriter).await;
    let request =
        reqwest::Client::new().post(other.url() + "/v1/traces").bearer_auth(super::INGEST_TOKEN).json(&seller);
    assert_eq!(request.send().await.unwrap().status(), 200);
    other.advance(SOON);
    app.run_to_the_end().await;
    assert_eq!((headlines(&app), app.siem().len()), (vec![HEADLINE.to_owned()], 1));
}

#[tokio::test]
async fn what_is_no_agents_goes_after_an_hour_and_the_rest_after_keep() {
    let app = start().await;
    send(&app, &Run::new(1, "a", 0).otlp()).await;
    send(&app, &Run::new(2, "a", 5).reads("SKU-42", 100).otlp()).await;
    app.run_to_the_end().await;
    assert_eq!(app.rows_in("spans").await, 2);
    let investigation = app.investigate_anomaly(json!({ "session_id": "a", "from": at(-60), "to": at(60) })).await;
    assert_eq!(investigation["report"]["verdict"], "clean");

    app.advance(Duration::from_hours(6 * 24)).await;
    send(&app, &Run::new(3, "b", 0).reads("SKU-42", 100).otlp()).await;
    app.advance(Duration::from_hours(24)).await;
    crate::support::eventually(async || (app.rows_in("spans").await == 2).then_some(())).await;
    app.advance(Duration::from_hours(7 * 24)).await;
    for table in ["spans", "span_terms", "arrivals", "unchecked_traces"] {
        crate::support::eventually(async || (app.rows_in(table).await == 0).then_some(())).await;
    }
}

#[tokio::test]
async fn the_empty_page_says_what_to_do_and_then_what_has_arrived() {
    let app = start().await;
    assert_has(
        &app.page("/").await.replace("&#x2f;", "/"),
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=https://racemark.example.com/v1/traces",
    );
    send(&app, &Run::new(1, "a", 0).with("service.name", "<b>shop").reads("SKU-42", 100).otlp()).await;
    let page = app.page("/").await;
    ["&lt;b&gt;shop", "1 tool call in 2 spans", "No race has been found"]
        .iter()
        .for_each(|part| assert_has(&page, part));
}
