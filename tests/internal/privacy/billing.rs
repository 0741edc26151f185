//! A billing agent whose traces are full of private data, and two customers whose balances it gets wrong.

use std::fs;
use std::process::Command;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::scene::{Run, at};
use crate::serve::app::World;
use crate::serve::doubles::pagerduty::{Incident, alert};
use crate::serve::senders::{Webhook, pagerduty_event};

pub const ADA: &str = "ada.lovelace@customer.example";
pub const BOB: &str = "bob.babbage@customer.example";
pub const CARD: &str = "4539148803436467";
pub const SPACED_CARD: &str = "4539 1488 0343 6467";
/// In two parts, so that no scanner takes this file for a leak.
pub const API_KEY: &str = concat!("sk_", "live_", "9fQ2xV7mTz4LbN8cRw3YhK6d");
/// Private only to an operator who says so.
pub const BADGE: &str = "EMP-00417";
pub const STREET: &str = "12 St James's Square";

const MANIFEST: &str = "
    tools.get_balance = { op = 'read', resource = 'customers/{args.email}', value = 'result.balance' }
    tools.set_balance = { op = 'update', resource = 'customers/{args.email}', value = 'args.balance' }
    tools.charge = { op = 'create', resource = 'charges/{args.reference}' }";

/// Just after the races.
pub async fn world() -> World {
    let world = World::at(at(600)).await;
    fs::write(world.path("manifest.toml"), MANIFEST).unwrap();
    let mut tempo = Tempo::default();
    for (number, customer) in [(1, ADA), (11, BOB)] {
        race(number, customer).iter().for_each(|trace| tempo.push(trace));
    }
    *world.tempo.vendor() = tempo;
    world
}

/// The customer's own session reads 7100 and writes 7097, over a colleague's 7095.
fn race(number: u32, customer: &str) -> [Value; 3] {
    let account = json!({ "email": customer });
    let record = json!({ "balance": 7100, "card_number": CARD, "address": STREET });
    let set = |balance: u32| {
        let headers = json!({ "Authorization": format!("Bearer {API_KEY}") });
        // Wherever a long text is cut, it is cut inside a card number.
        let memo = format!("{BADGE} asked for it. {}", format!("{CARD} ").repeat(100));
        json!({ "email": customer, "balance": balance, "headers": headers, "memo": memo })
    };
    let saved = json!(format!("Saved for {customer} of {STREET}"));

    let read = Run::new(number, customer, -300).calls("get_balance", account, record);
    let lost =
        Run::new(number + 1, &format!("colleague-{number}"), -200).calls("set_balance", set(7095), saved.clone());
    let overwrite = Run::new(number + 2, customer, -100)
        .calls("charge", json!({ "reference": number, "card": SPACED_CARD }), Value::Null)
        .calls("set_balance", set(7097), saved);
    let mut overwrite = overwrite.otlp();
    overwrite["resourceSpans"][0]["scopeSpans"][0]["spans"][1]["status"] =
        json!({ "code": 2, "message": format!("{SPACED_CARD} of {customer} was declined, with the key {API_KEY}") });
    [read.otlp(), lost.otlp(), overwrite]
}

/// Opens an incident with one alert, and returns the webhook with which PagerDuty reports it.
pub fn open_incident(world: &World, id: &str, title: &str, details: Value) -> Webhook {
    open_incident_at(world, id, at(0), title, alert(id, &at(0).to_rfc3339(), details))
}

pub fn open_incident_at(world: &World, id: &str, time: DateTime<Utc>, title: &str, alert: Value) -> Webhook {
    world.pagerduty.vendor().incidents.insert(id.into(), Incident { alerts: vec![alert], ..Incident::default() });
    let mut event = pagerduty_event("incident.triggered", id);
    event["event"]["occurred_at"] = json!(time);
    event["event"]["data"]["created_at"] = json!(time);
    event["event"]["data"]["title"] = title.into();
    Webhook::pagerduty(event.to_string())
}

/// The bytes of the database's files, with whatever their free pages still hold. Of PostgreSQL, a dump.
pub fn database(world: &World) -> String {
    if let Some(url) = &world.postgres {
        let dump = Command::new("pg_dump").arg(url).output().unwrap();
        assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
        return String::from_utf8(dump.stdout).unwrap();
    }
    let files = ["racemark.db", "racemark.db-wal"].map(|name| fs::read(world.path(name)).unwrap_or_default());
    String::from_utf8_lossy(&files.concat()).into_owned()
}

/// The resources of an investigation's findings, in order.
pub fn resources(report: &Value) -> Vec<String> {
    let findings = report["findings"].as_array().unwrap().iter();
    let mut resources: Vec<_> = findings.map(|finding| finding["affected_resource"].as_str().unwrap().into()).collect();
    resources.sort();
    resources
}
