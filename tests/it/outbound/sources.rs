//! What every source does, and each vendor's traps.

use std::time::Duration;

use racemark::harness::outbound::{
    Clock, Failure, Found, Lookup, Reason, Search, Source, SourceSettings, Target, Trace,
};
use serde_json::json;

use super::doubles::datadog::Datadog;
use super::doubles::langsmith::LangSmith;
use super::doubles::recorded::{SERVICE, SKU42_DATADOG, SKU42_GENAI, SKU42_LANGSMITH, Story};
use super::doubles::tempo::Tempo;
use super::doubles::{Answer, Double, TOKEN, Vendor, header, parameter};
use super::scene::{client, half_hour_to, settings};

fn source(toml: &str) -> Source {
    Source::new(&settings(toml), &client(&Clock::system()))
}

async fn fetch(source: &Source, story: Story, trace_id: &str) -> Result<Trace, Failure> {
    source.trace(Lookup { trace_id, services: &[SERVICE.into()], window: half_hour_to(story.ended()) }).await
}

async fn search(source: &Source, story: Story, target: Target) -> Result<Found, Failure> {
    source
        .search(&Search { target, services: vec![SERVICE.into()], window: half_hour_to(story.ended()), limit: 50 })
        .await
}

fn ids(found: &Found) -> Vec<&str> {
    let mut ids: Vec<_> = found.hits.iter().map(|hit| hit.trace_id.as_str()).collect();
    ids.sort_unstable();
    ids
}

async fn conforms(vendor: impl Vendor, story: Story) {
    let double = Double::start(vendor).await;
    let store = source(&double.settings());

    assert_eq!(fetch(&store, story, story.seller).await.expect("it is there").pages.len(), 1);
    let unknown = store.trace_id(&"1".repeat(32)).expect("it is well formed");
    assert!(fetch(&store, story, &unknown).await.expect("not finding it is no failure").pages.is_empty());
    assert_eq!(store.trace_id("../../admin"), None);

    let mut both = [story.seller, story.overwriter];
    both.sort_unstable();
    for target in [Target::ToolCalls, Target::Value("SKU-42".into())] {
        let found = search(&store, story, target).await.expect("the search is accepted");
        assert_eq!((ids(&found), found.more), (both.to_vec(), false));
    }

    for hostile in
        ["*", ".*", "SKU.42", "SKU?42", r#"x" || name =~ ".*"#, r#"x"), search("SKU"#, "x OR SKU-42", "x\\", "x\n}"]
    {
        for target in [Target::Value(hostile.into()), Target::Session(hostile.into())] {
            let found = search(&store, story, target).await.expect("the query stays well formed");
            assert!(found.hits.is_empty(), "{hostile} was read as query syntax");
        }
    }

    for (answer, reason) in [
        (Answer::text(503, "down"), Reason::Unavailable),
        (Answer::text(200, "<html>Sign in</html>"), Reason::BadReply),
        (Answer::json(200, json!({"error": "try later"})), Reason::BadReply),
        (Answer::text(302, "").header("location", &double.url()), Reason::Redirected),
    ] {
        double.fail_when(|_| true, answer);
        assert_eq!(search(&store, story, Target::ToolCalls).await.expect_err("it fails").reason, reason);
        assert_eq!(fetch(&store, story, story.seller).await.expect_err("it fails").reason, reason);
    }
    double.recover();

    let stranger = source(&double.settings().replace(TOKEN, "wrong-key"));
    assert_eq!(fetch(&stranger, story, story.seller).await.expect_err("it fails").reason, Reason::Unauthorized);
}

#[tokio::test]
async fn tempo_conforms() {
    conforms(Tempo::holding(SKU42_GENAI), SKU42_GENAI).await;
}

#[tokio::test]
async fn langsmith_conforms() {
    conforms(LangSmith::holding(SKU42_LANGSMITH), SKU42_LANGSMITH).await;
}

#[tokio::test]
async fn datadog_conforms() {
    conforms(Datadog::holding(SKU42_DATADOG), SKU42_DATADOG).await;
}

#[test]
fn bad_settings_name_their_fault() {
    for (toml, fault) in [
        ("type = 'tempo'", "missing field `url`"),
        ("type = 'tempo'\nurl = 'http://localhost'\ntenent = 'a'", "unknown field `tenent`"),
        ("type = 'tempo'\nurl = 'http://localhost'\nuser = '42'", "needs a `token`"),
        ("type = 'langsmith'\ntoken = ''", "empty"),
        ("type = 'langsmith'\ntoken = 'k'\nrequests_per_minute = 0", "nonzero"),
        ("type = 'zipkin'", "unknown variant `zipkin`"),
    ] {
        let error = toml::from_str::<SourceSettings>(toml).unwrap_err();
        assert!(error.message().contains(fault), "{error}");
    }
}

#[tokio::test]
async fn a_real_tempos_bytes_are_understood() {
    let tempo = Double::start(Tempo::default()).await;
    let store = source(&tempo.settings());
    tempo.fail_next(Answer::text(200, include_str!("../../fixtures/sources/tempo-search.json")));
    let found = search(&store, SKU42_GENAI, Target::ToolCalls).await.unwrap();
    assert_eq!(ids(&found), ["0af7651916cd43dd8448eb211c80319c"], "the leading zero is restored");

    tempo.fail_next(Answer::text(200, include_str!("../../fixtures/sources/tempo-trace-v2.json")));
    assert_eq!(fetch(&store, SKU42_GENAI, ids(&found)[0]).await.unwrap().pages.len(), 1);
    assert_eq!(tempo.requests()[1].url.query(), Some("span_pruning=false"));
}

#[tokio::test]
async fn tempo_is_reached_through_grafana_and_in_grafana_cloud() {
    let tempo = Double::start(Tempo::holding(SKU42_GENAI)).await;
    let in_cloud = tempo.settings().replace(&tempo.url(), &format!("{}/tempo", tempo.url())) + "user = '42'";
    let through_grafana = tempo.settings() + "datasource = 'P214'\ntenant = 'shop'";
    for (prefix, toml) in [("/tempo", in_cloud), ("/api/datasources/proxy/uid/P214", through_grafana)] {
        tempo.vendor().prefix = prefix;
        assert_eq!(search(&source(&toml), SKU42_GENAI, Target::ToolCalls).await.unwrap().hits.len(), 2);
    }
    let requests = tempo.requests();
    assert!(header(&requests[0], "authorization").unwrap().starts_with("Basic "));
    assert_eq!(header(&requests[1], "x-scope-orgid"), Some("shop"));
}

#[tokio::test]
async fn tempo_reports_a_large_trace_and_an_old_server_is_asked_the_old_way() {
    let (tempo, story) = (Double::start(Tempo::holding(SKU42_GENAI)).await, SKU42_GENAI);
    let store = source(&tempo.settings());
    tempo.vendor().max_spans = Some(2);
    assert!(fetch(&store, story, story.seller).await.unwrap().cut);

    tempo.vendor().old = true;
    assert_eq!(fetch(&store, story, story.seller).await.unwrap_err().reason, Reason::TooLarge);
    tempo.vendor().max_spans = None;
    assert_eq!(fetch(&store, story, story.seller).await.unwrap().pages.len(), 1);
    assert!(fetch(&store, story, &"1".repeat(32)).await.unwrap().pages.is_empty());
}

#[test]
fn each_store_has_one_spelling_of_an_id() {
    let spelled = |toml: String, id: &str| source(&toml).trace_id(id).unwrap();
    let tempo = Tempo::default().settings("http://localhost");
    let langsmith = LangSmith::holding(SKU42_LANGSMITH).settings("http://localhost");
    let datadog = Datadog::holding(SKU42_DATADOG).settings("http://localhost");
    assert_eq!(spelled(tempo, " AF7 "), format!("{:032x}", 0xaf7));
    assert_eq!(spelled(langsmith, "7D1E0000000040008000000000000001"), "7d1e0000-0000-4000-8000-000000000001");
    assert_eq!(spelled(datadog.clone(), &format!("{:032x}", 255)), "255");
    assert_eq!(spelled(datadog, &u128::MAX.to_string()), "f".repeat(32));
}

async fn pages_make_no_difference<V: Vendor>(vendor: V, story: Story, shorten_pages: impl Fn(&mut V)) {
    let double = Double::start(vendor).await;
    let store = source(&double.settings());
    let everything = async || {
        let found = search(&store, story, Target::ToolCalls).await.expect("the search is accepted");
        let excerpts: Vec<_> = found.hits.into_iter().map(|hit| hit.excerpt.expect("it has spans")).collect();
        (excerpts, fetch(&store, story, story.seller).await.expect("it is there").pages)
    };
    let at_once = everything().await;
    shorten_pages(&mut double.vendor());
    assert_eq!(everything().await, at_once);
    assert!(double.requests().len() > 8);
}

#[tokio::test]
async fn cursors_are_followed_to_the_last_page() {
    pages_make_no_difference(LangSmith::holding(SKU42_LANGSMITH), SKU42_LANGSMITH, |vendor| vendor.max_page = 2).await;
    pages_make_no_difference(Datadog::holding(SKU42_DATADOG), SKU42_DATADOG, |vendor| vendor.max_page = 2).await;
}

#[tokio::test]
async fn datadogs_pages_end_in_four_ways_and_may_be_partial() {
    let datadog = Double::start(Datadog::holding(SKU42_DATADOG)).await;
    let store = source(&datadog.settings());
    let data = json!([{"attributes": {"trace_id": "7"}}]);
    for (page, more) in [
        (json!({"data": data}), false),
        (json!({"data": data, "meta": {"page": null}}), false),
        (json!({"data": data, "meta": {"page": {}}}), false),
        (json!({"data": [], "meta": {"page": {"after": "again"}}}), false),
        (json!({"data": data, "meta": {"page": {"after": "for ever"}}}), true),
        (json!({"data": data, "meta": {"status": "timeout"}}), true),
        (json!({"data": data, "meta": {"warnings": [{"code": "partial"}]}}), true),
    ] {
        datadog.fail_when(|_| true, Answer::json(200, page.clone()));
        assert_eq!(search(&store, SKU42_DATADOG, Target::ToolCalls).await.unwrap().more, more, "{page}");
    }
}

#[tokio::test]
async fn langsmith_finds_projects_by_name_once_and_knows_its_usual_pause() {
    let (langsmith, story) = (Double::start(LangSmith::holding(SKU42_LANGSMITH)).await, SKU42_LANGSMITH);
    let store = source(&format!("{}projects = ['{SERVICE}']", langsmith.settings()));
    let lookup =
        Lookup { trace_id: story.seller, services: &["Checkout API".into()], window: half_hour_to(story.ended()) };
    for _ in 0..2 {
        assert_eq!(store.trace(lookup).await.unwrap().pages.len(), 1);
    }
    let names: Vec<_> = langsmith.requests().iter().filter_map(|request| parameter(request, "name")).collect();
    assert_eq!(names, ["Checkout API", SERVICE]);

    langsmith.fail_next(Answer::text(429, ""));
    assert_eq!(store.trace(lookup).await.unwrap_err().retry_after, Some(Duration::from_secs(30)));
}
