//! Tempo under load: its double against a real server's replies, and then 12,000 traces in one window.

use std::collections::BTreeSet;

use chrono::DateTime;
use serde_json::{Value, json};

use super::doubles::tempo::Tempo;
use super::doubles::{Answer, Double, TOKEN, parameter};
use super::scene::{Run, at, half_hour_to, incident_at, look};
use super::sources::{search_in, source};
use crate::analysis::report::{Evidence, Kind};
use crate::serve::app::{INCIDENT, World, assert_has, eventually, text};
use crate::serve::senders::{Webhook, anomaly, client};
use crate::telemetry::clock::Clock;
use crate::vendors::sources::Target;

const TRACES: u32 = 12_000;
const RACES: u32 = 10;

fn captured(name: &str) -> Value {
    let path = format!("{}/contracts/captured/tempo-busy/{name}.json", std::env::var("RACEMARK_SHARED").unwrap());
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The status and body with which the double answers a captured request.
async fn replay(tempo: &Double<Tempo>, capture: &Value) -> (u16, Value) {
    let mut url = url::Url::parse(&(tempo.url() + text(&capture["request"]["path"]))).unwrap();
    for (name, value) in capture["request"]["query"].as_object().unwrap() {
        url.query_pairs_mut().append_pair(name, &value.as_str().map_or_else(|| value.to_string(), String::from));
    }
    let reply = client().get(url).bearer_auth(TOKEN).send().await.unwrap();
    let (status, body) = (reply.status().as_u16(), reply.text().await.unwrap());
    (status, serde_json::from_str(&body).unwrap_or_else(|_| body.into()))
}

/// The tool spans of a captured listing as an agent would have sent them, each with `more` attributes.
fn as_sent(listed: &Value, more: &[Value]) -> Value {
    let batch = |span: &Value| {
        let all = span["attributes"].as_array().unwrap();
        let with_key = |key: &str| all.iter().find(|it| it["key"] == key);
        let own = all.iter().filter(|it| text(&it["key"]).starts_with("gen_ai.")).chain(more);
        let [start, duration] =
            ["startTimeUnixNano", "durationNanos"].map(|key| text(&span[key]).parse::<u64>().unwrap());
        json!({"resource": {"attributes": [with_key("service.name")]}, "scopeSpans": [{"spans": [{
            "traceId": format!("{:0>32}", text(&listed["traceID"])),
            "spanId": span["spanID"],
            "parentSpanId": with_key("span:parentID").map(|it| &it["value"]["stringValue"]),
            "name": span["name"],
            "startTimeUnixNano": start.to_string(),
            "endTimeUnixNano": (start + duration).to_string(),
            "attributes": Vec::from_iter(own),
        }]}]})
    };
    json!({"resourceSpans": listed["spanSets"][0]["spans"].as_array().unwrap().iter().map(batch).collect::<Value>()})
}

/// A listing's id and span sets, with the attributes in one order.
fn comparable(listed: &Value) -> Value {
    let mut sets = [listed["spanSet"].clone(), listed["spanSets"][0].clone()];
    for span in sets.iter_mut().flat_map(|set| set["spans"].as_array_mut().unwrap()) {
        span["attributes"].as_array_mut().unwrap().sort_by_key(Value::to_string);
    }
    json!([listed["traceID"], sets])
}

#[tokio::test]
#[ignore = "needs a real Tempo's replies: run by .ci/run"]
async fn the_double_lists_spans_as_a_real_tempo_does_and_the_real_bytes_are_understood() {
    let map = json!({"key": "gen_ai.tool.call.arguments", "value": {"kvlistValue": {"values": []}}});
    for (name, more, calls) in [("select-bulk", vec![], Some(2)), ("structured-select", vec![map], None)] {
        let (capture, tempo) = (captured(name), Double::start(Tempo::default()).await);
        let real = &capture["response"]["traces"][0];
        tempo.vendor().push(&as_sent(real, &more));
        assert_eq!(comparable(&replay(&tempo, &capture).await.1["traces"][0]), comparable(real), "{name}");

        tempo.fail_next(Answer::json(200, capture["response"].clone()));
        let found = search_in(&source(&tempo.settings()), "any", half_hour_to(at(0)), Target::ToolCalls).await.unwrap();
        assert_eq!(found.hits[0].excerpt.as_ref().map(|spans| spans.outline.tool_calls), calls, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs a real Tempo's replies: run by .ci/run"]
async fn the_double_refuses_rewrites_and_misses_what_a_real_tempo_does() {
    let tempo = Double::start(Tempo::default()).await;
    let (bulk, rewritten) = (captured("select-bulk"), captured("start-now-minus-10s"));
    let set_time = |now| tempo.vendor().clock = Some(Clock::frozen_at(DateTime::from_timestamp(now, 0).unwrap()));
    for (name, now) in [("start-now-minus-30s", 1_798_277_591), ("racemark-gets-400", 1_798_278_046)] {
        set_time(now);
        assert_eq!(replay(&tempo, &captured(name)).await, (400, captured(name)["response"].take()));
    }

    // It is asked about the last ten seconds, and lists a trace that is seven minutes old.
    set_time(1_798_277_591);
    let old = &rewritten["response"]["traces"][0];
    tempo.vendor().push(&as_sent(old, &[]));
    assert_eq!(replay(&tempo, &rewritten).await.1["traces"][0]["traceID"], old["traceID"]);

    for (name, arguments) in [
        ("value-search-ascii_escaped", json!({"stringValue": r#"{"sku":"Br\u00f6tchen-9"}"#})),
        ("value-search-backslash", json!({"stringValue": r#"{"sku":"C:\\dir\\f"}"#})),
        (
            "value-search-structured",
            json!({"kvlistValue": {"values": [{"key": "sku", "value": {"stringValue": "ST-77"}}]}}),
        ),
    ] {
        let arguments = json!({"key": "gen_ai.tool.call.arguments", "value": arguments});
        tempo.vendor().push(&as_sent(&captured("structured-select")["response"]["traces"][0], &[arguments]));
        assert_eq!(replay(&tempo, &captured(name)).await.1["traces"], captured(name)["response"]["traces"], "{name}");
    }

    let padding = json!({"key": "output.value", "value": {"stringValue": "x".repeat(5 << 20)}});
    tempo.vendor().push(&as_sent(&bulk["response"]["traces"][0], &[padding]));
    let (too_large, (status, complaint)) =
        (captured("select-too-large"), replay(&tempo, &captured("select-too-large")).await);
    let without_size = |complaint: &Value| text(complaint).split_once('(').map(|(words, _)| words.to_owned());
    assert_eq!(
        (json!(status), without_size(&complaint)),
        (too_large["status"].clone(), without_size(&too_large["response"]))
    );
}

/// Orderly sales through the half hour before the incident, and races between the traces `2n + 1` and `2n + 2`.
fn busy() -> Tempo {
    let mut tempo = Tempo::default();
    for number in 2 * RACES..TRACES {
        let (sku, seconds) = (format!("BG-{number:05}"), -1795 + i64::from(number * 1790 / TRACES));
        tempo.push(&Run::new(number + 1, &format!("s{number}"), seconds).reads(&sku, 50).writes(&sku, 49).otlp());
    }
    for race in 0..RACES {
        let (sku, seconds) = (format!("RACED-{race}"), -1700 + i64::from(race) * 170);
        let slow = Run::new(2 * race + 1, &format!("slow{race}"), seconds).reads(&sku, 100);
        let slow = (0..8).fold(slow, |run, step| run.reads(&format!("SEEN-{race}-{step}"), 1));
        tempo.push(&slow.writes(&sku, 97).otlp());
        tempo.push(
            &Run::new(2 * race + 2, &format!("quick{race}"), seconds + 1).reads(&sku, 100).writes(&sku, 95).otlp(),
        );
    }
    tempo
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "a benchmark: run by .ci/run"]
async fn a_named_race_is_told_before_the_rest_is_read_and_ten_races_take_under_sixty_requests() {
    let world = World::at(at(600)).await;
    *world.tempo.vendor() = busy();
    let reads_the_window = |request: &wiremock::Request| {
        parameter(request, "q").is_some_and(|query| query.contains("resource.service.name ="))
    };
    world.tempo.fail_when(reads_the_window, Answer::hang());
    let app = world.start("").await;
    let clues =
        json!({"service": "ops-agent", "title": "RACED-3 is oversold", "to": at(0), "incident": {"notes": INCIDENT}});
    app.fire(&Webhook::standard("named", app.now(), anomaly(clues))).await;
    assert_has(&eventually(async || app.notes_on(INCIDENT).pop()).await, "lost update on inventory/RACED-3 (proven)");
    let world = app.crash().await;
    let for_the_named = world.tempo.requests().iter().filter(|request| !reads_the_window(request)).count();

    world.tempo.recover();
    let before = world.tempo.requests().len();
    let report = look(&world.tempo, &incident_at(at(0))).await.report;
    let requests = world.tempo.requests().len() - before;
    println!("{requests} requests for the window, and {for_the_named} before the named race's note");

    let found = report.findings.iter().map(|it| (it.affected_resource.clone(), it.kind, it.evidence));
    let planted = (0..RACES).map(|race| (format!("inventory/RACED-{race}"), Kind::LostUpdate, Evidence::Proven));
    assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(planted));
    assert_eq!(report.coverage.traces, TRACES as usize);
    assert!(
        requests < 60 && report.coverage.stages.iter().all(|stage| stage.complete),
        "{:#?}",
        report.coverage.stages
    );
}
