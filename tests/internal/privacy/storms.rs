//! 300 incidents on one service in five minutes, each reported by PagerDuty and by Alertmanager.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wiremock::Request;

use super::billing::open_incident_at;
use crate::outbound::doubles::langsmith::LangSmith;
use crate::outbound::doubles::models::{OpenAi, RECOMMENDATION};
use crate::outbound::doubles::recorded::{SERVICE, SKU42_LANGSMITH, Story};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double, Vendor};
use crate::outbound::scene::{Run, at};
use crate::serve::app::{HEADLINE, TestApp, UNLINKED_HEADLINE, World, assert_has, count};
use crate::serve::doubles::pagerduty::alert;
use crate::serve::senders::Webhook;
use crate::telemetry::clock::Clock;

const INCIDENTS: usize = 300;
/// Five come together every five seconds.
const WAVE: usize = 5;

/// A vendor's limit: so many requests in so many seconds.
type Limit = (usize, i64);
const PAGERDUTY_LIMIT: Limit = (960, 60);
const LANGSMITH_LIMIT: Limit = (300, 10);
/// Tempo states none. This is Datadog's, the next tightest.
const USUAL_LIMIT: Limit = (60, 60);

/// When, by the service's clock, each request to a double arrived.
struct Meter(Arc<Mutex<Vec<DateTime<Utc>>>>);

impl Meter {
    fn on(double: &Double<impl Vendor>, clock: Clock) -> Self {
        let meter = Self(Arc::default());
        let times = meter.0.clone();
        let never_fails = move |_: &Request| {
            times.lock().unwrap().push(clock.now());
            false
        };
        double.fail_when(never_fails, Answer::hang());
        meter
    }

    #[track_caller]
    fn assert_within(&self, (limit, seconds): Limit) {
        let times = self.0.lock().unwrap();
        let from =
            |index: usize| times.partition_point(|time| *time < times[index] + TimeDelta::seconds(seconds)) - index;
        let busiest = (0..times.len()).map(from).max().unwrap();
        println!("{} requests, and {busiest} in the busiest {seconds} s", times.len());
        assert!(busiest <= limit, "{busiest} requests in {seconds} s");
    }
}

/// Opens an incident, and returns the two webhooks that report it.
fn report(world: &World, number: usize, labels: &Value) -> [Webhook; 2] {
    let (group, now) = (format!("{{}}:{{shop=\"{number}\"}}"), world.now());
    let alert = alert(&hex::encode(Sha256::digest(&group)), &now.to_rfc3339(), labels.clone());
    let body = json!({ "groupKey": group, "alerts": [{ "status": "firing", "startsAt": now, "labels": labels }] });
    let headers = vec![("authorization", "Bearer alerts-s3cret-0123456789".to_owned())];
    let mut webhooks = [
        open_incident_at(world, &format!("Q{number}"), now, "Oversold", alert),
        Webhook { name: "alerts", headers, body: body.to_string().into() },
    ];
    webhooks.rotate_left(number % 2);
    webhooks
}

/// Takes the service through the storm, with the source's usual budget. Returns it, and each incident's one note.
async fn storm(
    world: World,
    source: &Double<impl Vendor>,
    limit: Limit,
    more_config: &str,
    labels: impl Fn(usize) -> Value,
) -> (TestApp, Vec<String>) {
    let config = world.config_with_source(source).replace("requests_per_minute = 600000", "")
        + "[webhooks.alerts]\ntype = 'alertmanager'\nsecrets = ['alerts-s3cret-0123456789']\n"
        + more_config;
    let meters =
        [(Meter::on(source, world.clock()), limit), (Meter::on(&world.pagerduty, world.clock()), PAGERDUTY_LIMIT)];
    let (app, client) = (world.start_with_only(&config).await, reqwest::Client::new());
    for wave in (0..INCIDENTS).step_by(WAVE) {
        for webhook in (wave..wave + WAVE).flat_map(|number| report(&app, number, &labels(number))) {
            assert_eq!(webhook.post_with(&client, &app.url()).await.0, 202);
        }
        app.idle().await;
        app.advance(Duration::from_secs(WAVE as u64)).await;
    }
    // No note is later than `settle` allows.
    for _ in 0..90 / WAVE {
        app.advance(Duration::from_secs(WAVE as u64)).await;
    }
    assert_eq!(app.idle().await, None);

    meters.iter().for_each(|(meter, limit)| meter.assert_within(*limit));
    assert_eq!(count(&app.pagerduty, "POST", "/notes"), INCIDENTS);
    let one_note = |number| <[String; 1]>::try_from(app.notes_on(&format!("Q{number}"))).unwrap();
    let notes = (0..INCIDENTS).flat_map(one_note).collect();
    (app, notes)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_storm_about_one_race_shares_its_fetches_its_model_call_and_its_page() {
    const STORY: Story = SKU42_LANGSMITH;
    let world = World::at(STORY.ended() + TimeDelta::minutes(1)).await;
    let (source, model) = (Double::start(LangSmith::holding(STORY)).await, Double::start(OpenAi::default()).await);
    let config = format!("{}on = ['findings']\n[models.default]\n{}", world.pager_sink(), model.settings());
    let labels = |number| json!({ "service": SERVICE, "trace_id": (number % 3 == 0).then_some(STORY.overwriter) });
    let (app, notes) = storm(world, &source, LANGSMITH_LIMIT, &config, labels).await;

    for (number, note) in notes.iter().enumerate() {
        assert_has(note, if number % 3 == 0 { HEADLINE } else { UNLINKED_HEADLINE });
        assert_has(note, RECOMMENDATION);
    }
    assert!(source.requests().len() < INCIDENTS, "{} fetches", source.requests().len());
    assert_eq!((model.requests().len(), count(&app.pagerduty, "POST", "/enqueue")), (1, 1));
    assert_eq!(app.siem().len(), INCIDENTS);
}

/// With nothing found, every investigation waits for late spans and looks again, which is the costliest case.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_storm_about_nothing_stays_inside_the_limits_while_it_waits_for_spans() {
    let source = Double::start(Tempo::default()).await;
    source.vendor().push(&Run::new(1, "clerk", -60).reads("SKU-42", 100).writes("SKU-42", 97).otlp());
    let (_, notes) = storm(World::at(at(0)).await, &source, USUAL_LIMIT, "", |_| json!({ "service": SERVICE })).await;

    notes.iter().for_each(|note| assert_has(note, "Checked 2 tool calls"));
    assert!(source.requests().len() < INCIDENTS, "{} fetches", source.requests().len());
}
