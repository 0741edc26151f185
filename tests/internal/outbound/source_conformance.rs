//! What every source must do, whatever its vendor.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::built_in::{BUILT_IN, Filled};
use super::doubles::datadog::Datadog;
use super::doubles::datadog_apm::DatadogApm;
use super::doubles::langsmith::LangSmith;
use super::doubles::phoenix::Phoenix;
use super::doubles::recorded::{SKU42_DATADOG, SKU42_GENAI, SKU42_LANGSMITH, SKU42_OPENINFERENCE, Story};
use super::doubles::tempo::Tempo;
use super::doubles::{Answer, Double, TOKEN, Vendor, wire};
use super::scene::{half_hour_to, incident_of, look};
use super::sources::{fetch, ids, search, search_in, source};
use crate::analysis::report::{Kind, Report};
use crate::telemetry::clock::Clock;
use crate::vendors::http::{Failure, Reason};
use crate::vendors::sources::{Extent, Settings as SourceSettings, Source, Target};

/// Runs each check on each `type = double holding story`. The last part makes the double's pages short.
macro_rules! conform {
    ($($name:ident = $vendor:ident holding $story:ident, $shorten:expr;)*) => {
        const MEMBERS: &[&str] = &["otlp", $(stringify!($name)),*];
        $(mod $name {
            use super::*;
            conform!(@each $vendor $story: an_investigation_finds_the_race, finding_nothing_is_no_failure,
                an_empty_page_hides_nothing, hostile_text_stays_text, a_pause_is_kept, a_failure_has_its_reason_and_no_secret,
                a_redirect_is_not_followed, a_hang_a_reset_and_a_flood_all_end);

            #[tokio::test]
            async fn pages_are_followed_to_the_last() {
                super::pages_are_followed_to_the_last(Double::start($vendor::holding($story)).await, $story, $shorten).await;
            }
        })*
    };
    (@each $vendor:ident $story:ident: $($check:ident),*) => {$(
        #[tokio::test]
        async fn $check() {
            super::$check(Double::start($vendor::holding($story)).await, $story).await;
        }
    )*};
}

conform! {
    // Tempo has no pages.
    tempo = Tempo holding SKU42_GENAI, None;
    langsmith = LangSmith holding SKU42_LANGSMITH, Some(|vendor| vendor.max_page = 2);
    datadog_llm = Datadog holding SKU42_DATADOG, Some(|vendor| vendor.max_page = 2);
    datadog_apm = DatadogApm holding SKU42_GENAI, Some(|vendor| vendor.max_page = 2);
    phoenix = Phoenix holding SKU42_OPENINFERENCE, Some(|vendor| vendor.max_page = 2);
}

/// It is behind no wire, so only the checks of what a source finds apply to it.
#[tokio::test]
async fn the_built_in_store_answers_as_a_vendor_does() {
    let (story, clock) = (SKU42_GENAI, Clock::frozen_at(SKU42_GENAI.ended() + Duration::from_mins(10)));
    let filled = Filled::with(story.json, &clock).await;
    let store = source(BUILT_IN);
    store.supply(Arc::new(filled.traces.clone()));
    finds_the_race(&store, filled.fetcher(&clock).fetch(&incident_of(story)).await.report, story).await;
    finds_nothing(&store, story).await;
}

#[test]
fn every_type_of_source_is_checked() {
    let schema = schemars::schema_for!(SourceSettings);
    let variants = schema.as_value()["oneOf"].as_array().unwrap().iter();
    let types: Vec<_> = variants.map(|variant| variant["properties"]["type"]["const"].as_str().unwrap()).collect();
    assert_eq!(types, MEMBERS, "add the new source to `conform!`");
}

async fn an_investigation_finds_the_race(double: Double<impl Vendor>, story: Story) {
    finds_the_race(&source(&double.settings()), look(&double, &incident_of(story)).await.report, story).await;
}

async fn finds_the_race(store: &Source, report: Report, story: Story) {
    let mut both = [story.seller, story.overwriter];
    both.sort_unstable();
    for target in [Target::ToolCalls, Target::Values(vec!["SKU-7".into(), "SKU-42".into()])] {
        let found = search(store, story, target).await.expect("the search is accepted");
        assert_eq!((ids(&found), found.more), (both.to_vec(), false));
    }

    assert!(search(store, story, Target::OtherServices).await.expect("it is accepted").hits.is_empty());
    let elsewhere = search_in(store, "another", half_hour_to(story.ended()), Target::OtherServices).await;
    assert_eq!(ids(&elsewhere.expect("it is accepted")), both);

    assert_eq!(Vec::from_iter(report.findings.iter().map(|finding| finding.kind)), [Kind::LostUpdate]);
    assert!(report.coverage.stages.iter().all(|stage| stage.complete), "{:#?}", report.coverage);

    let session = &report.findings[0].tool_calls_involved[0];
    let found = search(store, story, Target::Sessions(vec!["nobody".into(), session.session.clone()]))
        .await
        .expect("it is accepted");
    assert_eq!(ids(&found), [&session.trace_id]);
}

async fn finding_nothing_is_no_failure(double: Double<impl Vendor>, story: Story) {
    finds_nothing(&source(&double.settings()), story).await;
}

async fn finds_nothing(store: &Source, story: Story) {
    let unknown = store.trace_id(&"1".repeat(32)).expect("it is well formed");
    assert!(fetch(store, story, &unknown).await.expect("it is answered").is_none());

    let day_before = half_hour_to(story.ended() - Duration::from_hours(24));
    for (service, window) in [("ops-agent", day_before), ("nobody", half_hour_to(story.ended()))] {
        let found = search_in(store, service, window, Target::ToolCalls).await.expect("it is answered");
        assert!(found.hits.is_empty() && !found.more, "{found:?}");
    }
}

async fn an_empty_page_hides_nothing(double: Double<impl Vendor>, story: Story) {
    let store = source(&double.settings());
    search(&store, story, Target::ToolCalls).await.expect("its projects are then known");
    // In every vendor's envelope at once, with a cursor that never moves.
    let page = json!({"traces": [], "items": [], "data": [], "next_cursor": "c", "meta": {"page": {"after": "c"}}});
    double.fail_when(|_| true, Answer::json(200, page));
    let found = search(&store, story, Target::ToolCalls).await.expect("it is answered");
    let only_a_cursor_ends_its_pages = ["LangSmith", "Phoenix"].contains(&store.vendor);
    assert_eq!((found.hits.len(), found.more), (0, only_a_cursor_ends_its_pages));
}

async fn hostile_text_stays_text(double: Double<impl Vendor>, story: Story) {
    let (store, window) = (source(&double.settings()), half_hour_to(story.ended()));
    let wildcards = ["*", ".*", "SKU.42", "SKU?42", "%", "ops-*"];
    let escapes = [r#"x" || name =~ ".*"#, r#"x"), search("SKU"#, r#"x" OR service:"ops-agent"#, "x OR SKU-42"];
    let breakers = ["x\\", "x\n}", "x&span_kind=TOOL#", "../ops-agent", "<b>@here</b>"];
    for hostile in [&wildcards[..], &escapes, &breakers].concat() {
        assert_eq!(store.trace_id(hostile), None);
        for found in [
            search(&store, story, Target::Values(vec![hostile.into()])).await,
            search(&store, story, Target::Sessions(vec![hostile.into()])).await,
            search_in(&store, hostile, window, Target::ToolCalls).await,
        ] {
            assert!(found.expect("the query stays well formed").hits.is_empty(), "{hostile} was read as syntax");
        }
    }
}

async fn pages_are_followed_to_the_last<V: Vendor>(double: Double<V>, story: Story, shorten: Option<fn(&mut V)>) {
    let everything = async || {
        let (store, before) = (source(&double.settings()), double.requests().len());
        let found = search(&store, story, Target::ToolCalls).await.expect("the search is accepted");
        let excerpts =
            Vec::from_iter(found.hits.into_iter().map(|hit| hit.excerpt.expect("it is read in bulk").outline));
        let trace = fetch(&store, story, story.seller).await.unwrap().expect("it is there");
        assert!(!found.more && trace.extent == Extent::Whole);
        (excerpts, trace.outline, double.requests().len() - before)
    };
    let (excerpts, trace, requests) = everything().await;
    if let Some(shorten) = shorten {
        shorten(&mut double.vendor());
        let paged = everything().await;
        assert!(paged.0 == excerpts && paged.1 == trace && paged.2 > requests);
    }
}

/// How a search and a fetch fail, which must be alike and give nothing away.
async fn failure(store: &Source, story: Story) -> Failure {
    let of_search = search(store, story, Target::ToolCalls).await.expect_err("the search fails");
    let of_fetch = fetch(store, story, story.seller).await.expect_err("the fetch fails");
    assert_eq!(of_search.reason, of_fetch.reason);
    let both = format!("{of_search:?} {of_fetch:?}");
    assert!(!both.contains("s3cret") && !both.contains("127.0.0.1"), "{both}");
    of_search
}

async fn a_pause_is_kept(double: Double<impl Vendor>, story: Story) {
    let store = source(&double.settings());
    // Projects are looked up outside the budget, and are remembered.
    search(&store, story, Target::ToolCalls).await.expect("the search is accepted");
    double.fail_when(|_| true, Answer::text(429, "slow down").header("retry-after", "600"));
    let throttled = failure(&store, story).await;
    assert_eq!((throttled.reason, throttled.retryable), (Reason::Throttled, true));
    assert_eq!(throttled.retry_after, Some(Duration::from_secs(600)));

    let sent = double.requests().len();
    assert_eq!(failure(&store, story).await.reason, Reason::Throttled);
    assert_eq!(double.requests().len(), sent);
}

async fn a_failure_has_its_reason_and_no_secret(double: Double<impl Vendor>, story: Story) {
    let stranger = source(&double.settings().replace(TOKEN, "wrong-s3cret"));
    assert_eq!(failure(&stranger, story).await.reason, Reason::Unauthorized);

    let echo = format!("no {TOKEN} at {}", double.url());
    for (answer, reason, retryable) in [
        (Answer::text(500, &echo), Reason::Unavailable, true),
        (Answer::json(503, json!({"errors": [echo]})), Reason::Unavailable, true),
        (Answer::text(200, "<html>Sign in</html>"), Reason::BadReply, false),
        (Answer::json(200, json!({"error": echo})), Reason::BadReply, false),
    ] {
        let store = source(&double.settings());
        double.fail_when(|_| true, answer.clone());
        let at_first = failure(&store, story).await;
        assert_eq!((at_first.reason, at_first.retryable), (reason, retryable));

        double.recover();
        search(&store, story, Target::ToolCalls).await.expect("a failure is not remembered");
        double.fail_when(|_| true, answer);
        assert_eq!(failure(&store, story).await.reason, reason, "with its projects known");
    }
}

async fn a_redirect_is_not_followed(double: Double<impl Vendor>, story: Story) {
    let elsewhere = Double::start(Tempo::default()).await;
    double.fail_when(|_| true, Answer::text(307, "").header("location", &elsewhere.url()));
    assert_eq!(failure(&source(&double.settings()), story).await.reason, Reason::Redirected);
    assert!(elsewhere.requests().is_empty());
}

async fn a_hang_a_reset_and_a_flood_all_end(double: Double<impl Vendor>, story: Story) {
    double.fail_when(|_| true, Answer::hang());
    let at = |url: String| double.settings().replace(&double.url(), &url);
    for (settings, reason, retryable) in [
        (double.settings() + "timeout = '300ms'", Reason::Timeout, true),
        (at(wire::resetting().await), Reason::Interrupted, true),
        (at(wire::flooding().await), Reason::TooLarge, false),
    ] {
        let failure = failure(&source(&settings), story).await;
        assert_eq!((failure.reason, failure.retryable), (reason, retryable), "{failure}");
    }
}
