//! Ways in which a fetch can miss half of a race. Each must find it after all, or say that it could not tell.

use chrono::TimeDelta;
use serde_json::{Value, json};
use wiremock::Request;

use super::doubles::phoenix::Phoenix;
use super::doubles::recorded::SKU42_OPENINFERENCE;
use super::doubles::tempo::Tempo;
use super::doubles::{Answer, Double, parameter};
use super::fetch::{PROVEN, bystanders, race_across_traces, tempo_with};
use super::scene::{Run, at, client, fetcher, findings, gaps, incident_at, look, settings};
use crate::analysis::report::{GapKind, Verdict};
use crate::service::fetch::{FetchRequest, TraceFetcher};
use crate::telemetry::clock::Clock;

fn naming_the_overwriter() -> FetchRequest {
    FetchRequest { trace_ids: vec!["1".into()], ..incident_at(at(0)) }
}

fn mentioning(word: &str) -> FetchRequest {
    FetchRequest { possible_records: vec![word.into()], ..incident_at(at(0)) }
}

/// The trace 1 overwrites what the trace 2, of another service, wrote between its calls.
fn race_with_the_till(sku: &str, seconds: i64) -> [Value; 2] {
    let slow = (0..8).fold(Run::new(1, "alice", seconds).reads(sku, 100), |run, _| run.reads("OTHER-1", 1));
    let till = Run::new(2, "bob", seconds + 1).with("service.name", "till");
    [slow.writes(sku, 97).otlp(), till.reads(sku, 100).writes(sku, 95).otlp()]
}

async fn tempo_holding(traces: impl IntoIterator<Item = Value>) -> Double<Tempo> {
    let mut tempo = Tempo::default();
    traces.into_iter().for_each(|trace| tempo.push(&trace));
    Double::start(tempo).await
}

/// Gives each call's arguments another form of OTLP value.
fn with_arguments(mut trace: Value, form: impl Fn(&str) -> Value) -> Value {
    for span in trace["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array_mut().unwrap() {
        let mut attributes = span["attributes"].as_array_mut().unwrap().iter_mut();
        if let Some(arguments) = attributes.find(|attribute| attribute["key"] == "gen_ai.tool.call.arguments") {
            arguments["value"] = form(arguments["value"]["stringValue"].as_str().unwrap());
        }
    }
    trace
}

fn as_map(arguments: &str) -> Value {
    let field = |(key, value): (String, Value)| match value {
        Value::String(text) => json!({"key": key, "value": {"stringValue": text}}),
        number => json!({"key": key, "value": {"intValue": number.to_string()}}),
    };
    let fields: serde_json::Map<_, _> = serde_json::from_str(arguments).unwrap();
    json!({"kvlistValue": {"values": fields.into_iter().map(field).collect::<Value>()}})
}

#[tokio::test]
async fn a_rival_that_is_listed_and_never_handed_over() {
    for answer in [
        Answer::json(200, json!({"trace": {}, "metrics": {}})),
        Answer::json(200, json!({"trace": {}, "status": "PARTIAL"})),
        Answer::text(404, ""),
    ] {
        // A search lists no arguments that are a map, so nothing is known of the rival without that fetch.
        let tempo = tempo_holding(race_with_the_till("SKU-42", -60).map(|it| with_arguments(it, as_map))).await;
        tempo.fail_when(|request: &Request| request.url.path().ends_with(&Run::trace_id(2)), answer);
        let report = look(&tempo, &naming_the_overwriter()).await.report;
        let mut blind_spots = report.coverage.gaps.iter().filter(|gap| gap.inconclusive);
        assert!(blind_spots.any(|gap| gap.cause.contains("did not hand it over")) && report.verdict != Verdict::Clean);
    }
}

#[tokio::test]
async fn an_environment_that_the_traces_spell_otherwise() {
    for (stated, recorded) in [("production", "prd"), ("live", "eu-1")] {
        let tempo = tempo_with(race_across_traces().map(|run| run.with("deployment.environment.name", recorded))).await;
        let request = FetchRequest { environment: Some(stated.into()), ..naming_the_overwriter() };
        assert_eq!(findings(&look(&tempo, &request).await.report), PROVEN, "{stated}");
    }

    let recorded = race_across_traces().map(|run| run.with("deployment.environment.name", "eu-1"));
    let tempo = tempo_with(recorded.into_iter().chain(bystanders(1, 1))).await;
    let report = look(&tempo, &FetchRequest { environment: Some("live".into()), ..incident_at(at(0)) }).await.report;
    assert_eq!(report.verdict, Verdict::Inconclusive);
}

#[tokio::test]
async fn users_who_share_a_session_id_that_only_their_root_spans_name() {
    let run = |number, user, seconds| Run::new(number, "default", seconds).for_user(user);
    let tempo = tempo_with([
        run(1, "ann", -20).reads("SKU-42", 100),
        run(2, "bob", -15).reads("SKU-42", 100).writes("SKU-42", 95),
        run(3, "ann", -5).writes("SKU-42", 92),
    ])
    .await;
    let report = look(&tempo, &FetchRequest { traces_for_context: 0, ..incident_at(at(0)) }).await.report;
    assert_eq!((findings(&report), gaps(&report, GapKind::CutShort)), (PROVEN.into(), String::new()));
}

#[tokio::test]
async fn a_race_that_search_cannot_show_yet() {
    let tempo = tempo_with(race_across_traces().into_iter().chain([Run::new(9, "early", -600).reads("A", 1)])).await;
    tempo.vendor().searchable_until = Some(at(-25));
    let analyzed = fetcher(&tempo, &Clock::frozen_at(at(5))).fetch(&incident_at(at(5))).await;
    assert_eq!((analyzed.report.verdict, analyzed.searchable_at), (Verdict::Inconclusive, Some(at(35))));
    assert_eq!(analyzed.report.coverage.to, Some(at(-25)));
}

#[tokio::test]
async fn keys_that_json_escapes_and_arguments_that_are_a_map() {
    let in_ascii = |arguments: &str| json!({"stringValue": arguments.replace('ö', r"\u00f6")});
    for sku in [r"C:\dir\f", r#"q"x"#, "Brötchen-9", "商品"] {
        for form in [in_ascii, as_map] {
            let tempo = tempo_holding(race_with_the_till(sku, -60).map(|it| with_arguments(it, form))).await;
            assert_eq!(findings(&look(&tempo, &naming_the_overwriter()).await.report), PROVEN, "{sku}");
        }
    }
}

#[tokio::test]
async fn a_record_whose_history_cannot_be_searched_for() {
    for read_lately in ["SKU-42", "OTHER-7"] {
        let recent = Run::new(3, "carol", -60).reads(read_lately, 97).otlp();
        let traces = race_with_the_till("SKU-42", -3 * 3600).into_iter().chain([recent]);
        let tempo = tempo_holding(traces.map(|it| with_arguments(it, as_map))).await;
        let report = look(&tempo, &mentioning("SKU-42")).await.report;
        assert_eq!(report.verdict, Verdict::Inconclusive, "{read_lately}");
        assert!(gaps(&report, GapKind::CutShort).contains("cannot search these agents' arguments"));
    }
}

#[tokio::test]
async fn a_word_is_taken_for_no_record_only_once_its_search_has_ended() {
    let tempo = tempo_with([Run::new(3, "carol", -60).reads("SKU-7001", 97)]).await;
    assert_eq!(look(&tempo, &mentioning("ORD-3912")).await.report.verdict, Verdict::Clean);

    let pseudonym = look(&tempo, &mentioning("[email:0123456789ab]")).await.report;
    assert_eq!(pseudonym.verdict, Verdict::Inconclusive);
    assert!(gaps(&pseudonym, GapKind::CutShort).contains("by a private value"));

    tempo.fail_when(|request| parameter(request, "q").is_some_and(|it| it.contains("ORD-3912")), Answer::hang());
    let clock = Clock::frozen_at(at(600));
    let impatient = TraceFetcher::new(&settings(&(tempo.settings() + "timeout = '2s'")), &client(&clock), clock);
    let report = impatient.fetch(&mentioning("ORD-3912")).await.report;
    assert_eq!((report.verdict, report.coverage.traces), (Verdict::Inconclusive, 1));
    assert!(gaps(&report, GapKind::CutShort).contains("did not reach all the way back"));
}

#[tokio::test]
async fn a_rival_among_more_projects_than_are_searched() {
    let story = SKU42_OPENINFERENCE;
    let mut phoenix = Phoenix::holding(story);
    let rival = phoenix.projects[1].1.extract_if(.., |span| span["context"]["trace_id"] == story.seller).collect();
    phoenix.projects.push(("till".into(), rival));
    phoenix.projects.extend((0..20).map(|number| (format!("idle-{number}"), Vec::new())));
    let (phoenix, clock) = (Double::start(phoenix).await, Clock::frozen_at(story.ended() + TimeDelta::minutes(10)));

    let report = look(&phoenix, &incident_at(story.ended())).await.report;
    assert_ne!(findings(&report), PROVEN);
    assert!(report.coverage.gaps.iter().any(|gap| gap.inconclusive && gap.cause.contains("over 20 projects")));

    let told = TraceFetcher::new(&settings(&(phoenix.settings() + "projects = ['till']")), &client(&clock), clock);
    assert_eq!(findings(&told.fetch(&incident_at(story.ended())).await.report), PROVEN);
}

#[tokio::test]
async fn a_rival_in_a_service_that_the_incident_does_not_name() {
    // With this many keys, the other services' calls are all read.
    for sales in [0_u32, 20] {
        let sale =
            |n: u32| Run::new(100 + n, &format!("s{n}"), -300).reads(&format!("B-{n}"), 9).writes(&format!("B-{n}"), 8);
        let stranger = Run::new(9, "stranger", -90).with("service.name", "till").writes("ELSEWHERE-1", 1);
        let others = (0..sales).map(sale).chain([stranger]).map(|run| run.otlp());
        let tempo = tempo_holding(race_with_the_till("SKU-42", -60).into_iter().chain(others)).await;
        let report = look(&tempo, &incident_at(at(0))).await.report;
        assert_eq!((findings(&report), report.coverage.traces), (PROVEN.into(), 2 + sales as usize));
    }
}
