//! The staged fetch: what it finds, what it admits to having missed, and what it tells the pipeline.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use wiremock::Request;

use super::doubles::datadog::Datadog;
use super::doubles::langsmith::LangSmith;
use super::doubles::recorded::{
    MANIFEST, SKU42_DATADOG, SKU42_GENAI, SKU42_LANGSMITH, SKU42_OPENINFERENCE, SKU42_VERCEL, Story,
};
use super::doubles::tempo::Tempo;
use super::doubles::{Answer, Double, Vendor, parameter};
use super::scene::{
    Run, at, client, fetcher, findings, gaps, incident_at, incident_of, look, settings, traces_by_stage,
};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Evidence, GapKind, Kind, Verdict};
use crate::service::fetch::{FetchRequest, TraceFetcher};
use crate::telemetry::clock::Clock;
use crate::vendors::http::Reason;

pub(super) const PROVEN: [(Kind, Evidence); 1] = [(Kind::LostUpdate, Evidence::Proven)];

pub(super) async fn tempo_with(runs: impl IntoIterator<Item = Run>) -> Double<Tempo> {
    let mut tempo = Tempo::default();
    runs.into_iter().for_each(|run| tempo.push(&run.otlp()));
    Double::start(tempo).await
}

/// Harmless runs, one every `gap` seconds back from the incident.
pub(super) fn bystanders(count: u32, gap: i64) -> impl Iterator<Item = Run> {
    (0..count).map(move |n| Run::new(1000 + n, &format!("s{n}"), -1 - i64::from(n) * gap).reads(&format!("B-{n}"), 1))
}

/// Alice reads in one trace and writes in another. Bob sells in between.
pub(super) fn race_across_traces() -> [Run; 3] {
    [
        Run::new(1, "alice", -20).reads("SKU-42", 100),
        Run::new(2, "bob", -15).reads("SKU-42", 100).writes("SKU-42", 95),
        Run::new(3, "alice", -5).writes("SKU-42", 92),
    ]
}

fn query_has(text: &'static str) -> impl Fn(&Request) -> bool {
    move |request| parameter(request, "q").is_some_and(|query| query.contains(text))
}

async fn finds_the_race(vendor: impl Vendor, story: Story) {
    let double = Double::start(vendor).await;
    let named = look(&double, &incident_of(story)).await;
    assert_eq!((findings(&named.report), traces_by_stage(&named.report)), (PROVEN.into(), vec![1, 1, 0, 0, 0, 0]));
    assert!(named.report.coverage.stages.iter().all(|stage| stage.complete));
    assert_eq!((named.failure, named.still_arriving, named.no_agent_spans), (None, false, false));

    let unnamed = look(&double, &incident_at(story.ended())).await.report;
    assert_eq!((findings(&unnamed), traces_by_stage(&unnamed)), (PROVEN.into(), vec![0, 0, 0, 2, 0, 0]));
    assert_eq!(unnamed.findings[0].finding_id, named.report.findings[0].finding_id);

    let session = named.report.findings[0].tool_calls_involved[0].session.clone();
    let by_session =
        look(&double, &FetchRequest { session_ids: vec![session], ..incident_at(story.ended()) }).await.report;
    assert_eq!((findings(&by_session), traces_by_stage(&by_session)), (PROVEN.into(), vec![1, 1, 0, 0, 0, 0]));
}

#[tokio::test]
async fn the_other_half_of_the_race_is_found_in_tempo() {
    for story in [SKU42_GENAI, SKU42_OPENINFERENCE, SKU42_VERCEL] {
        finds_the_race(Tempo::holding(story), story).await;
    }
}

#[tokio::test]
async fn the_other_half_of_the_race_is_found_in_langsmith() {
    finds_the_race(LangSmith::holding(SKU42_LANGSMITH), SKU42_LANGSMITH).await;
}

#[tokio::test]
async fn the_other_half_of_the_race_is_found_in_datadog_in_either_unit_of_time() {
    for milliseconds in [false, true] {
        let mut datadog = Datadog::holding(SKU42_DATADOG);
        datadog.milliseconds = milliseconds;
        finds_the_race(datadog, SKU42_DATADOG).await;
    }
}

#[tokio::test]
async fn a_busy_service_is_read_in_bulk_and_only_suspects_are_fetched_whole() {
    let mut vendor = LangSmith::holding(SKU42_LANGSMITH);
    let ended = vendor.add_later_readers(200);
    let langsmith = Double::start(vendor).await;
    let report = look(&langsmith, &incident_at(ended)).await.report;
    assert_eq!((findings(&report), report.coverage.traces), (PROVEN.into(), 202));
    assert!(langsmith.requests().len() < 25, "{} requests", langsmith.requests().len());
}

#[tokio::test]
async fn sub_agents_that_a_bulk_excerpt_hides_are_told_apart() {
    let mut vendor = LangSmith::default();
    vendor.push(include_str!("../../fixtures/sources/subagents.langsmith.json"));
    let ended = vendor.add_later_readers(10);
    assert_eq!(findings(&look(&Double::start(vendor).await, &incident_at(ended)).await.report), PROVEN);
}

#[tokio::test]
async fn a_rival_in_another_service_is_found_by_the_resource_though_the_cap_is_hit() {
    let [read, sale, write] = race_across_traces();
    let tempo = tempo_with([read, sale.with("service.name", "till"), write].into_iter().chain(bystanders(30, 1))).await;
    let fetch_request = FetchRequest {
        trace_ids: vec!["3".into()],
        services: vec!["Checkout API".into()],
        max_traces: 10,
        ..incident_at(at(0))
    };
    let report = look(&tempo, &fetch_request).await.report;
    assert_eq!((findings(&report), traces_by_stage(&report)), (PROVEN.into(), vec![2, 1, 0, 7, 0, 0]));
}

#[tokio::test]
async fn a_named_resource_is_enough_to_start_from() {
    let tempo = tempo_with(race_across_traces()).await;
    let fetch_request =
        FetchRequest { resources: vec!["inventory/SKU-42".into()], services: Vec::new(), ..incident_at(at(0)) };
    assert_eq!(findings(&look(&tempo, &fetch_request).await.report), PROVEN);
}

#[tokio::test]
async fn a_read_outside_the_window_acquits_a_writer() {
    let tempo =
        tempo_with([Run::new(2, "alice", -1799).writes("SKU-42", 97), Run::new(3, "bob", -60).reads("SKU-42", 97)])
            .await;
    let unread = look(&tempo, &incident_at(at(0))).await.report;
    assert_eq!(findings(&unread), [(Kind::WriteWithoutRead, Evidence::Possible)]);

    tempo.vendor().push(&Run::new(1, "alice", -1802).reads("SKU-42", 100).otlp());
    let patient = Manifest::parse(MANIFEST.replace("1s", "5m"));
    let report =
        look(&tempo, &FetchRequest { manifest: Arc::new(patient.unwrap()), ..incident_at(at(0)) }).await.report;
    assert_eq!((report.verdict, traces_by_stage(&report)), (Verdict::Clean, vec![0, 0, 0, 2, 0, 1]));
}

#[tokio::test]
async fn a_re_read_that_no_sweep_saw_acquits_a_writer() {
    let tempo = tempo_with(race_across_traces()).await;
    assert_eq!(findings(&look(&tempo, &incident_at(at(0))).await.report), PROVEN);

    tempo.vendor().push(&Run::new(4, "alice", -10).with("service.name", "lookup").reads("SKU-42", 95).otlp());
    let report = look(&tempo, &incident_at(at(0))).await.report;
    assert_eq!(traces_by_stage(&report), [0, 0, 0, 3, 1, 0]);
    assert!(report.findings.iter().all(|finding| finding.kind != Kind::LostUpdate), "{:?}", findings(&report));
}

#[tokio::test]
async fn nothing_is_proven_on_a_session_that_could_not_be_seen_whole() {
    let possible = [(Kind::LostUpdate, Evidence::Possible)];
    let tempo = tempo_with(race_across_traces()).await;

    let clock = Clock::frozen_at(at(600));
    let sampled = TraceFetcher::new(&settings(&(tempo.settings() + "sampled = true")), &client(&clock), clock);
    assert_eq!(findings(&sampled.fetch(&incident_at(at(0))).await.report), possible);

    let too_soon = fetcher(&tempo, &Clock::frozen_at(at(0))).fetch(&incident_at(at(0))).await;
    assert_eq!((findings(&too_soon.report), too_soon.still_arriving), (possible.into(), true));

    tempo.fail_when(query_has("alice"), Answer::text(400, "range exceeds 12h0m0s"));
    let refused = look(&tempo, &incident_at(at(0))).await.report;
    assert_eq!(findings(&refused), possible);
    assert!(gaps(&refused, GapKind::SourceFailed).contains("range exceeds 12h"));
}

#[tokio::test]
async fn late_spans_are_waited_for_and_never_cached_as_final() {
    let (story, clock) = (SKU42_GENAI, Clock::frozen_at(SKU42_GENAI.ended()));
    let tempo = Double::start(Tempo::holding(story)).await;
    let (fetcher, fetch_request) = (fetcher(&tempo, &clock), incident_of(story));

    tempo.vendor().withhold(|_| true);
    let nothing = fetcher.fetch(&fetch_request).await;
    assert_eq!((nothing.report.verdict, nothing.still_arriving), (Verdict::Inconclusive, true));
    assert!(!gaps(&nothing.report, GapKind::TraceNotFound).is_empty());

    tempo.vendor().release();
    tempo.vendor().withhold(|span| span.is_root());
    tempo.vendor().searchable_until = Some(clock.now() - TimeDelta::seconds(30));
    let by_id_only = fetcher.fetch(&fetch_request).await;
    assert_eq!((by_id_only.report.coverage.traces, by_id_only.still_arriving), (1, true));

    clock.advance(Duration::from_secs(120));
    tempo.vendor().searchable_until = None;
    assert!(fetcher.fetch(&fetch_request).await.still_arriving, "the named trace has no root yet");

    tempo.vendor().release();
    let all = fetcher.fetch(&fetch_request).await;
    assert_eq!((findings(&all.report), all.still_arriving), (PROVEN.into(), false));
}

#[tokio::test]
async fn investigations_of_one_service_and_time_share_their_fetches() {
    let (story, clock) = (SKU42_GENAI, Clock::frozen_at(SKU42_GENAI.ended() + TimeDelta::minutes(10)));
    let tempo = Double::start(Tempo::holding(story)).await;
    fetcher(&tempo, &clock).fetch(&incident_of(story)).await;
    let for_one = tempo.requests().len();

    let shared = Arc::new(fetcher(&tempo, &clock));
    let storm = (0..10).map(|second| {
        let fetch_request = FetchRequest {
            trace_ids: vec![story.overwriter.into()],
            ..incident_at(story.ended() + TimeDelta::seconds(second))
        };
        let shared = shared.clone();
        tokio::spawn(async move { shared.fetch(&fetch_request).await })
    });
    for analyzed in futures_util::future::join_all(storm).await {
        assert_eq!(findings(&analyzed.unwrap().report), PROVEN);
    }
    shared.fetch(&incident_of(story)).await;
    assert_eq!(tempo.requests().len(), 2 * for_one);

    clock.advance(Duration::from_secs(300));
    shared.fetch(&incident_of(story)).await;
    assert_eq!(tempo.requests().len(), 3 * for_one, "nothing is kept for ever");
}

#[tokio::test]
async fn the_cap_keeps_the_nearest_traces_and_forbids_a_clean_verdict() {
    let tempo = tempo_with(bystanders(60, 25)).await;
    let report = look(&tempo, &FetchRequest { max_traces: 3, anchor: at(-751), ..incident_at(at(0)) }).await.report;
    assert_eq!(report.trace_ids, [1031, 1030, 1029].map(Run::trace_id));
    assert_eq!(report.verdict, Verdict::Inconclusive);
    assert!(gaps(&report, GapKind::CutShort).contains("Raise `max_traces`"));
    let read = [report.coverage.from, report.coverage.to].map(|time| (time.unwrap() - at(0)).num_seconds());
    assert_eq!(read, [-776, -725], "the report has the time that was read");
}

#[tokio::test]
async fn a_search_whose_reply_is_too_large_is_split_until_every_trace_is_seen() {
    let tempo = tempo_with(bystanders(40, 1)).await;
    let is_long = |request: &Request| {
        let [start, end] =
            ["start", "end"].map(|name| parameter(request, name).map_or(0, |it| it.parse::<u32>().unwrap()));
        end - start > 100
    };
    tempo.fail_when(is_long, Answer::text(500, "response larger than the max (26899746 vs 16777216)"));
    let report = look(&tempo, &incident_at(at(0))).await.report;
    assert_eq!((report.verdict, report.coverage.traces), (Verdict::Clean, 40));
}

#[tokio::test]
async fn a_trace_with_more_calls_than_a_search_lists_is_fetched_by_id() {
    let long = (0..120).fold(Run::new(1, "clerk", -60), |run, number| run.reads(&format!("B-{number}"), 1));
    let tempo = tempo_with([long]).await;
    let report = look(&tempo, &FetchRequest { traces_for_context: 0, ..incident_at(at(0)) }).await.report;
    assert_eq!(report.summary.total_tool_calls_reviewed, 120);
}

#[tokio::test]
async fn a_tempo_that_cannot_select_is_read_by_id() {
    let tempo = tempo_with(race_across_traces()).await;
    tempo.vendor().old = true;
    assert_eq!(findings(&look(&tempo, &incident_at(at(0))).await.report), PROVEN);
}

#[tokio::test]
async fn sessions_that_only_the_root_spans_name_cost_no_fetch_by_id() {
    let talk = |n: u32| {
        let (session, sku) = (format!("s{n}"), format!("B-{n}"));
        [Run::new(2 * n, &session, -50).reads(&sku, 9), Run::new(2 * n + 1, &session, -49).writes(&sku, 8)]
    };
    let tempo = tempo_with((1..=30).flat_map(talk)).await;
    let report = look(&tempo, &FetchRequest { traces_for_context: 0, ..incident_at(at(0)) }).await.report;
    assert_eq!((report.verdict, report.coverage.sessions), (Verdict::Clean, 30));
    assert!(tempo.requests().iter().all(|request| request.url.path() == "/api/search"));
}

#[tokio::test]
async fn no_search_starts_in_the_time_that_tempo_cannot_show() {
    // The slices' grid has a line at -416 and at 96.
    for now in [96, 118, 126, 127] {
        let (tempo, clock) = (tempo_with(race_across_traces()).await, Clock::frozen_at(at(now)));
        tempo.vendor().clock = Some(clock.clone());
        let analyzed = fetcher(&tempo, &clock).fetch(&incident_at(at(now + 15))).await;
        assert_eq!((findings(&analyzed.report), analyzed.failure), (PROVEN.into(), None));
        let starts = Vec::from_iter(tempo.requests().iter().filter_map(|it| parameter(it, "start")?.parse().ok()));
        assert!(starts.iter().max() < Some(&at(now - 30).timestamp()), "at {now}: {starts:?}");
    }
}

#[tokio::test]
async fn a_throttled_source_says_when_to_come_back_and_is_left_alone() {
    let (story, clock) = (SKU42_DATADOG, Clock::frozen_at(SKU42_DATADOG.ended() + TimeDelta::minutes(10)));
    let datadog = Double::start(Datadog::holding(story)).await;
    let fetcher = fetcher(&datadog, &clock);
    datadog.fail_next(Answer::text(429, "").header("x-ratelimit-reset", "45"));

    let throttled = fetcher.fetch(&incident_of(story)).await;
    let failure = throttled.failure.unwrap();
    assert_eq!((failure.retryable, failure.retry_after), (true, Some(Duration::from_secs(45))));
    assert_eq!((throttled.report.verdict, throttled.no_agent_spans), (Verdict::Inconclusive, false));
    assert!(gaps(&throttled.report, GapKind::SourceFailed).contains("Datadog answered 429"));
    assert_eq!(datadog.requests().len(), 1);

    clock.advance(Duration::from_secs(45));
    assert_eq!(findings(&fetcher.fetch(&incident_of(story)).await.report), PROVEN);
}

#[tokio::test]
async fn a_silent_source_is_given_up_on_at_the_deadline() {
    let tempo = Double::start(Tempo::holding(SKU42_GENAI)).await;
    tempo.fail_when(|_| true, Answer::hang());
    let analyzed =
        look(&tempo, &FetchRequest { deadline: Duration::from_millis(200), ..incident_of(SKU42_GENAI) }).await;
    assert_eq!(analyzed.failure.map(|failure| (failure.reason, failure.retryable)), Some((Reason::Timeout, true)));
    assert_eq!(analyzed.report.verdict, Verdict::Inconclusive);
}

#[tokio::test]
async fn a_refused_search_by_value_gives_way_to_reading_every_call() {
    let tempo = Double::start(Tempo::holding(SKU42_GENAI)).await;
    tempo.fail_when(query_has(r"(?s).*"), Answer::text(400, "regular expressions are disabled"));
    let analyzed = look(&tempo, &incident_of(SKU42_GENAI)).await;
    assert_eq!(
        (findings(&analyzed.report), traces_by_stage(&analyzed.report)),
        (PROVEN.into(), vec![1, 1, 0, 0, 0, 0])
    );
    assert_eq!(analyzed.failure, None);
}

#[tokio::test]
async fn one_bad_trace_is_a_gap_and_the_rest_are_read() {
    let tempo = tempo_with(bystanders(5, 1)).await;
    tempo.fail_when(|request| request.url.path().ends_with(&Run::trace_id(1001)), Answer::text(200, "{"));
    let report = look(&tempo, &incident_at(at(0))).await.report;
    assert_eq!((report.verdict, report.coverage.traces), (Verdict::Inconclusive, 5));

    tempo.recover();
    tempo.vendor().max_spans = Some(1);
    assert!(gaps(&look(&tempo, &incident_at(at(0))).await.report, GapKind::CutShort).contains("part of a large trace"));
}

#[tokio::test]
async fn an_incident_about_no_agent_can_be_skipped() {
    let tempo = tempo_with(race_across_traces()).await;
    for services in [vec!["postgres".into()], Vec::new()] {
        let analyzed = look(&tempo, &FetchRequest { services, ..incident_at(at(0)) }).await;
        assert_eq!((analyzed.no_agent_spans, analyzed.still_arriving), (true, false));
    }
}

#[tokio::test]
async fn a_session_that_is_not_found_forbids_a_clean_verdict() {
    let tempo = tempo_with(bystanders(2, 1)).await;
    let analyzed = look(&tempo, &FetchRequest { session_ids: vec!["nobody".into()], ..incident_at(at(0)) }).await;
    assert_eq!((analyzed.report.verdict, analyzed.still_arriving), (Verdict::Inconclusive, true));
}

#[tokio::test]
async fn another_environments_race_stays_off_the_incident() {
    let staged = race_across_traces().map(|run| run.with("deployment.environment.name", "staging"));
    let tempo = tempo_with(staged).await;
    let in_prod = FetchRequest { environment: Some("prod".into()), ..incident_at(at(0)) };
    let nothing_left = look(&tempo, &in_prod).await;
    assert_eq!((nothing_left.report.verdict, nothing_left.no_agent_spans), (Verdict::Inconclusive, false));

    tempo
        .vendor()
        .push(&Run::new(8, "dave", -9).with("deployment.environment.name", "prod-canary").reads("A", 1).otlp());
    tempo
        .vendor()
        .push(&Run::new(9, "carol", -9).with("deployment.environment.name", "Production").reads("A", 1).otlp());
    let report = look(&tempo, &in_prod).await.report;
    assert_eq!((report.verdict, report.trace_ids), (Verdict::Clean, vec![Run::trace_id(9)]));
}

#[tokio::test]
async fn a_session_is_never_split_into_two_actors_by_fetching_only_some_of_its_traces() {
    let sale = |n: u32| {
        let (session, sku, seconds) = (format!("s{n}"), format!("B-{n}"), -600 + 10 * i64::from(n));
        [
            Run::new(3 * n + 1, &session, seconds).reads(&sku, 100),
            Run::new(3 * n + 2, &session, seconds + 2).reads(&sku, 100).writes(&sku, 99),
            Run::new(3 * n + 3, &session, seconds + 4).reads(&sku, 99),
        ]
    };
    let tempo = tempo_with((0..10).flat_map(sale)).await;
    assert_eq!(look(&tempo, &incident_at(at(0))).await.report.verdict, Verdict::Clean);
    let by_id = tempo.requests().iter().filter(|request| request.url.path().contains("/traces/")).count();
    assert_eq!(by_id, 6, "two sessions fit in the eight traces for context");
}
