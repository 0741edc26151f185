//! Nothing private reaches the built-in store.

use std::fs;

use serde_json::json;

use super::{config, headlines, note_on, notes, send};
use crate::outbound::scene::{Run, at};
use crate::serve::app::{World, assert_has};

#[tokio::test]
async fn no_planted_secret_or_address_is_in_the_database_and_its_record_is_still_found() {
    let mut world = World::at(at(60)).await;
    world.postgres = None;
    let config = format!("manifest = 'manifest.toml'\n{}", config(&world));
    let app = world.start_with_only(&config).await;
    let key = format!("{}-{}", "sk", "x7Kq".repeat(9));
    let planted =
        ["ada@example.com", "tulip-4821-oak", "12 Elm Street", "4111111111111111", "Ada of Lovelace Hall", &key];
    let [email, password, street, card, prose, key] = planted;

    let login = json!({ "user": email, "password": password, "shipping_address": street });
    let runs = [
        Run::new(1, email, 0)
            .for_user("ada@example.com")
            .saying("I will write to Ada of Lovelace Hall")
            .reads(email, 100),
        Run::new(2, "b", 5).with("host.name", email).calls("log_in", login, json!(format!("key {key}, card {card}"))),
        // A later request repeats them under names that say nothing.
        Run::new(3, "b", 10).calls("note", json!({ "text": format!("{password} at {street}") }), json!({ email: 1 })),
        Run::new(6, "c", 12).calls("verify", json!({ "pin": "48213" }), json!("ok")).calls(
            "fetch",
            json!({ "url": "/a?to=12%20Elm%20Street", "text": "got 48213" }),
            json!("ok"),
        ),
        Run::new(4, "b", 15).reads(email, 100).writes(email, 95),
        Run::new(5, email, 20).writes(email, 97),
    ];
    for run in runs {
        send(&app, &run.otlp()).await;
    }
    app.run_to_the_end().await;
    assert_has(&headlines(&app)[0], "HIGH: lost update on inventory/[email:");

    app.advance(std::time::Duration::from_hours(3)).await;
    assert_has(&note_on(&app, &format!("{email} has a wrong count")).await, "HIGH: lost update on inventory/[email:");
    assert!(!notes(&app).contains("redacted_"));

    let files = ["racemark.db", "racemark.db-wal", "notes.txt"].map(|name| fs::read(app.path(name)).unwrap()).concat();
    let stored = String::from_utf8_lossy(&files);
    assert_has(&stored, "log_in");
    for value in [email, password, street, card, prose, key, "got 48213", "Elm%20"] {
        assert!(!stored.contains(value), "{value} is stored");
    }
}

#[tokio::test]
async fn a_password_that_is_a_word_renames_no_service() {
    let app = super::start().await;
    let run = |number| Run::new(number, "a", 0).with("service.name", "inventory");
    send(&app, &run(1).calls("log_in", json!({ "password": "inventory" }), json!("ok")).otlp()).await;
    send(&app, &run(2).reads("SKU-42", 100).otlp()).await;
    assert_eq!(app.rows_in("arrivals WHERE service = 'inventory' AND calls = 2").await, 1);
}
