//! The shop's recording, in any order and with any pauses, gives each damaged record once.

use std::time::Duration;

use serde_json::Value;

use super::{config, each_span, joined, send};
use crate::outbound::scene::shop;
use crate::serve::app::World;

const RECORDING: &str = "1.42-now";

/// Requests of `size` spans each. With `mixes_spans`, not even the spans in a request belong together.
pub(super) fn shuffled(size: usize, mixes_spans: bool, seed: u64) -> Vec<Value> {
    let (mut spans, mut dice) =
        (each_span(&serde_json::from_str(&shop(RECORDING)).unwrap()), fastrand::Rng::with_seed(seed));
    if mixes_spans {
        dice.shuffle(&mut spans);
    }
    let mut requests = Vec::from_iter(spans.chunks(size).map(joined));
    dice.shuffle(&mut requests);
    requests
}

/// The SIEM has one finding for each damaged record, and none for a sound one.
pub(super) fn assert_each_damaged_record_once(world: &World) {
    let truth = std::fs::read(format!("{}/shop/truth.json", std::env::var("RACEMARK_SHARED").unwrap())).unwrap();
    let truth = &serde_json::from_slice::<Value>(&truth).unwrap()[RECORDING];
    let keys = |label: &str| Vec::from_iter(truth[label].as_array().unwrap().iter().filter_map(Value::as_str));
    let titles = Vec::from_iter(world.siem().iter().map(|event| event["finding_info"]["title"].to_string()));
    assert_eq!(keys("damaged").len(), 12);
    for record in keys("damaged") {
        assert_eq!(titles.iter().filter(|title| title.contains(record)).count(), 1, "{record} in {titles:#?}");
    }
    let is_labelled = |title: &String| {
        title.contains("[email:") || [keys("damaged"), keys("may")].concat().iter().any(|key| title.contains(key))
    };
    assert!(titles.iter().all(is_labelled), "{titles:#?}");
}

#[tokio::test]
#[ignore = "needs the shop's recordings: run by .ci/run"]
async fn a_check_after_every_request_finds_each_damaged_record_once() {
    let seeds = std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    for (mixes_spans, seed) in (1..=seeds).flat_map(|seed| [(false, seed), (true, seed)]) {
        let world = World::at(chrono::Utc::now()).await;
        let config = config(&world);
        let app = world.start_with_only(&config).await;
        for request in shuffled(512, mixes_spans, seed) {
            send(&app, &request).await;
            app.advance(Duration::from_secs(2)).await;
        }
        app.run_to_the_end().await;
        println!("seed {seed}, spans mixed: {mixes_spans}");
        assert_each_damaged_record_once(&app);
    }
}
