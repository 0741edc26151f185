//! `[retention]`: trace data goes, and the audit log's rows stay.

use std::time::Duration;

use serde_json::{Value, json};

use super::billing::{self, STREET, open_incident};
use crate::outbound::doubles::models::{OpenAi, RECOMMENDATION};
use crate::outbound::doubles::{Answer, Double};
use crate::serve::app::{INCIDENT, TestApp, assert_has, eventually, text};
use crate::serve::process::racemark;

const TITLE: &str = "Balances are off";

async fn erased(app: &TestApp, id: &str) -> Value {
    eventually(async || Some(app.investigation(id).await).filter(|now| !now["erased_at"].is_null())).await
}

#[tokio::test]
async fn old_trace_data_leaves_the_file_and_the_audit_rows_keep_its_hash() {
    let model = Double::start(OpenAi::default()).await;
    let config = format!("[retention]\nerase_after = '30d'\n[models.default]\n{}", model.settings());
    let app = billing::world().await.start(&config).await;
    let id = app.investigate(&open_incident(&app, INCIDENT, TITLE, json!({}))).await["id"].clone();
    let kept =
        || [STREET, TITLE, RECOMMENDATION, "customers/[email"].map(|part| billing::database(&app).contains(part));
    let rows = app.audit().await;
    assert_eq!(kept(), [true; 4]);

    app.advance(Duration::from_hours(31 * 24)).await;
    let investigation = erased(&app, text(&id)).await;
    eventually(async || (kept() == [false; 4]).then_some(())).await;
    assert_eq!((&investigation["verdict"], &investigation["report"]), (&json!("findings"), &Value::Null));
    for (before, after) in rows.iter().zip(app.audit().await) {
        assert_eq!((&after["event"], &after["document_sha256"]), (&before["event"], &before["document_sha256"]));
        assert_eq!(after["document"], Value::Null);
    }
    assert_eq!(app.audited("erased").await.len(), 1);

    let export = racemark(&["export", text(&id), "--config"]).arg(app.path("racemark.toml")).output().unwrap();
    assert_eq!(export.status.code(), Some(2));
    assert_has(&String::from_utf8_lossy(&export.stderr), "were erased on 2026-04-02");
}

#[tokio::test]
async fn what_is_young_or_still_to_be_sent_is_spared() {
    let app = billing::world().await.start("[retention]\nerase_after = '1h'").await;
    let come_back_later = Answer::text(503, "down").header("retry-after", "3000");
    app.pagerduty.fail_when(|request| request.url.path().ends_with("/notes"), come_back_later);
    let old = app.fire(&open_incident(&app, INCIDENT, TITLE, json!({}))).await;
    app.idle().await;
    app.advance(Duration::from_mins(45)).await;
    let young = app.fire(&open_incident(&app, "Q2", TITLE, json!({}))).await;
    app.idle().await;
    app.advance(Duration::from_mins(20)).await;

    erased(&app, &old).await;
    app.pagerduty.recover();
    assert_eq!(app.investigation(&young).await["report"]["verdict"], "findings");
    app.run_to_the_end().await;
    assert_has(&app.note(), "lost update in set_balance");
}
