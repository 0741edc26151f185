//! Each trace store's own traps. What they all must do is in `source_conformance`.

use std::time::Duration;

use serde_json::json;

use super::doubles::datadog::Datadog;
use super::doubles::datadog_apm::DatadogApm;
use super::doubles::langsmith::{LangSmith, WORKSPACE_ID};
use super::doubles::otlp::spans_in;
use super::doubles::phoenix::Phoenix;
use super::doubles::recorded::{
    SERVICE, SKU42_DATADOG, SKU42_GENAI, SKU42_LANGSMITH, SKU42_OPENINFERENCE, SKU42_VERCEL, Story,
};
use super::doubles::tempo::Tempo;
use super::doubles::{Answer, Double, Vendor, header, parameter};
use super::scene::{client, findings, half_hour_to, incident_at, incident_of, look, settings};
use crate::analysis::report::{Evidence, Kind};
use crate::telemetry::clock::Clock;
use crate::vendors::http::{Failure, Reason};
use crate::vendors::sources::{
    Extent, Found, Lookup, Search, Settings as SourceSettings, Source, Spans, Target, Window,
};

pub(super) fn source(toml: &str) -> Source {
    Source::new(&settings(toml), &client(&Clock::system()))
}

pub(super) async fn fetch(source: &Source, story: Story, trace_id: &str) -> Result<Option<Spans>, Failure> {
    source.trace(Lookup { trace_id, services: &[SERVICE.into()], window: half_hour_to(story.ended()) }).await
}

pub(super) async fn search(source: &Source, story: Story, target: Target) -> Result<Found, Failure> {
    search_in(source, SERVICE, half_hour_to(story.ended()), target).await
}

pub(super) async fn search_in(
    source: &Source,
    service: &str,
    window: Window,
    target: Target,
) -> Result<Found, Failure> {
    source.search(&Search { target, services: vec![service.into()], window, limit: 50 }).await
}

pub(super) fn ids(found: &Found) -> Vec<&str> {
    let mut ids: Vec<_> = found.hits.iter().map(|hit| hit.trace_id.as_str()).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn bad_settings_name_their_fault() {
    for (toml, fault) in [
        ("type = 'tempo'", "missing field `url`"),
        ("type = 'tempo'\nurl = 'http://localhost'\ntenent = 'a'", "unknown field `tenent`"),
        ("type = 'tempo'\nurl = 'http://localhost'\nuser = '42'", "needs a `token`"),
        ("type = 'langsmith'\ntoken = ''", "empty"),
        ("type = 'langsmith'\ntoken = 'k'\nrequests_per_minute = 0", "nonzero"),
        ("type = 'langsmith'\ntoken = 'k'\nreach = '8d'", "at most"),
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
    assert!(fetch(&store, SKU42_GENAI, ids(&found)[0]).await.unwrap().is_some());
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
    assert_eq!(header(requests.last().unwrap(), "x-scope-orgid"), Some("shop"));
}

#[tokio::test]
async fn tempo_reports_a_large_trace_and_an_old_server_is_asked_the_old_way() {
    let (tempo, story) = (Double::start(Tempo::holding(SKU42_GENAI)).await, SKU42_GENAI);
    let store = source(&tempo.settings());
    tempo.vendor().max_spans = Some(2);
    assert_eq!(fetch(&store, story, story.seller).await.unwrap().unwrap().extent, Extent::Cut);

    tempo.vendor().old = true;
    assert_eq!(fetch(&store, story, story.seller).await.unwrap_err().reason, Reason::TooLarge);
    tempo.vendor().max_spans = None;
    assert!(fetch(&store, story, story.seller).await.unwrap().is_some());
    assert!(fetch(&store, story, &"1".repeat(32)).await.unwrap().is_none());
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
async fn an_organisation_with_no_spans_yet_has_none() {
    let datadog = Double::start(Datadog::holding(SKU42_DATADOG)).await;
    datadog.fail_next(Answer::json(500, json!({"errors": [{"detail": "No valid indexes specified"}]})));
    assert!(search(&source(&datadog.settings()), SKU42_DATADOG, Target::ToolCalls).await.unwrap().hits.is_empty());
}

#[tokio::test]
async fn apm_finds_vercels_tool_spans_whose_resource_is_the_functions_id() {
    let operation = r#"{"key":"ai.operationId""#;
    let compact = serde_json::from_str::<serde_json::Value>(SKU42_VERCEL.json).unwrap().to_string();
    let named = compact
        .replace(operation, &format!(r#"{{"key":"resource.name","value":{{"stringValue":"sell"}}}},{operation}"#));
    assert_ne!(named, compact);
    let apm = Double::start(DatadogApm::with(spans_in(&serde_json::from_str(&named).unwrap()))).await;
    assert_eq!(search(&source(&apm.settings()), SKU42_VERCEL, Target::ToolCalls).await.unwrap().hits.len(), 2);
}

#[tokio::test]
async fn langsmith_finds_projects_by_name_once_and_knows_its_usual_pause() {
    let (langsmith, story) = (Double::start(LangSmith::holding(SKU42_LANGSMITH)).await, SKU42_LANGSMITH);
    let store = source(&format!("{}projects = ['{SERVICE}']", langsmith.settings()));
    let lookup =
        Lookup { trace_id: story.seller, services: &["Checkout API".into()], window: half_hour_to(story.ended()) };
    for _ in 0..2 {
        assert!(store.trace(lookup).await.unwrap().is_some());
    }
    let names: Vec<_> = langsmith.requests().iter().filter_map(|request| parameter(request, "name")).collect();
    assert_eq!(names, ["Checkout API", SERVICE]);
    assert_eq!(header(langsmith.requests().last().unwrap(), "x-tenant-id"), Some(WORKSPACE_ID));

    langsmith.fail_next(Answer::json(200, json!({})));
    assert!(store.trace(lookup).await.unwrap().is_none(), "`items` may be left out");

    langsmith.fail_next(Answer::text(429, ""));
    assert_eq!(store.trace(lookup).await.unwrap_err().retry_after, Some(Duration::from_secs(30)));
}

#[tokio::test]
async fn apm_is_taken_for_sampled_and_still_proves_a_loss_that_one_trace_shows() {
    let (apm, story) = (Double::start(DatadogApm::holding(SKU42_GENAI)).await, SKU42_GENAI);
    assert_eq!(findings(&look(&apm, &incident_of(story)).await.report), [(Kind::LostUpdate, Evidence::Proven)]);
    assert!(source(&apm.settings()).sampled && !source(&(apm.settings() + "sampled = false")).sampled);
}

#[tokio::test]
async fn apm_counts_a_trace_once_under_either_of_its_ids() {
    let (apm, story) = (Double::start(DatadogApm::holding(SKU42_GENAI)).await, SKU42_GENAI);
    let calls = async || look(&apm, &incident_of(story)).await.report.summary.total_tool_calls_reviewed;
    let with_full_ids = calls().await;
    apm.vendor().short_ids = true;
    assert_eq!(calls().await, with_full_ids);
    let found = search(&source(&apm.settings()), story, Target::ToolCalls).await.unwrap();
    assert!(found.hits.len() == 2 && found.hits.iter().all(|hit| hit.excerpt.is_none()));
}

#[tokio::test]
async fn apm_without_the_preview_gives_the_indexed_spans_and_says_so() {
    let (apm, story) = (Double::start(DatadogApm::holding(SKU42_GENAI)).await, SKU42_GENAI);
    apm.vendor().preview = false;
    for short_ids in [false, true] {
        apm.vendor().short_ids = short_ids;
        let trace = fetch(&source(&apm.settings()), story, story.seller).await.unwrap();
        assert_eq!(trace.unwrap().extent, Extent::Cut);
    }
}

#[tokio::test]
async fn apm_keeps_its_few_searches_apart_from_its_fetches() {
    let (apm, story) = (Double::start(DatadogApm::holding(SKU42_GENAI)).await, SKU42_GENAI);
    let store = source(&apm.settings().replace("searches_per_hour = 600000", "searches_per_hour = 1"));
    search(&store, story, Target::ToolCalls).await.unwrap();
    assert_eq!(search(&store, story, Target::ToolCalls).await.unwrap_err().reason, Reason::Throttled);
    assert!(fetch(&store, story, story.seller).await.unwrap().is_some());
    assert_eq!(apm.requests().len(), 2);
}

#[tokio::test]
async fn a_real_phoenixs_bytes_are_understood() {
    let phoenix = Double::start(Phoenix::holding(SKU42_OPENINFERENCE)).await;
    for reply in [
        include_str!("../../fixtures/sources/phoenix-projects.json"),
        include_str!("../../fixtures/sources/phoenix-search-page-1.json"),
        include_str!("../../fixtures/sources/phoenix-search-page-2.json"),
        r#"{"data":[],"next_cursor":null}"#,
    ] {
        phoenix.fail_next(Answer::text(200, reply));
    }
    let window = half_hour_to(SKU42_OPENINFERENCE.ended());
    let found = search_in(&source(&phoenix.settings()), "racemark-demo", window, Target::ToolCalls).await.unwrap();
    assert_eq!(ids(&found), ["0af7651916cd43dd8448eb211c80319c"]);
    assert_eq!(parameter(&phoenix.requests()[2], "cursor").unwrap(), "U3Bhbjoy");
}

#[tokio::test]
async fn phoenix_finds_a_trace_in_any_project_unless_told_which() {
    let (phoenix, story) = (Double::start(Phoenix::holding(SKU42_OPENINFERENCE)).await, SKU42_OPENINFERENCE);
    phoenix.vendor().projects[1].0 = "shop/agents?#1".into();
    let trace = fetch(&source(&phoenix.settings()), story, story.seller).await.unwrap();
    assert_eq!(trace.unwrap().outline.service.as_deref(), Some("shop/agents?#1"));

    let confined = source(&(phoenix.settings() + "projects = ['default']"));
    assert!(fetch(&confined, story, story.seller).await.unwrap().is_none());
}

#[tokio::test]
async fn a_service_with_no_project_in_phoenix_is_looked_for_in_the_default_one() {
    let story = SKU42_OPENINFERENCE;
    let phoenix = Double::start(Phoenix::holding(story).in_default_project()).await;
    let report = look(&phoenix, &incident_at(story.ended())).await.report;
    assert_eq!(findings(&report), [(Kind::LostUpdate, Evidence::Proven)]);
    assert_eq!(report.findings[0].tool_calls_involved[0].service.as_deref(), Some("default"));
}

#[tokio::test]
async fn a_phoenix_that_ignores_filters_gives_the_same_answers() {
    let (phoenix, story) = (Double::start(Phoenix::holding(SKU42_OPENINFERENCE)).await, SKU42_OPENINFERENCE);
    let store = source(&phoenix.settings());
    let answers = async || {
        let tool_calls = search(&store, story, Target::ToolCalls).await.unwrap();
        let stranger = search(&store, story, Target::Sessions(vec!["stranger".into()])).await.unwrap();
        format!("{tool_calls:?} {stranger:?} {:?}", fetch(&store, story, story.seller).await.unwrap())
    };
    let filtered = answers().await;
    phoenix.vendor().old = true;
    assert!(answers().await == filtered);
}
