//! Records, spans, metrics and webhooks.

use serde_json::json;
use wiremock::matchers::path;
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::rig::{Rig, STOCK, count, done};
use crate::support::process::Server;
use crate::support::{assert_has, text};

const SECRET: &str = "whsec_c2lnbmVkIGJ5IHRoZSBnYXRlIGFsb25l";

#[tokio::test]
async fn its_metrics_count_refusals_and_the_writes_that_passed() {
    let mut rig = Rig::start(&["--metrics", "127.0.0.1:0"]).await;
    rig.sets("A", 1).await;
    rig.is_refused(&[]).await;
    rig.reads("A", 2).await;
    rig.sets("A", 1).await;
    rig.serves_replace("set", count(2), 1).await;

    let log = rig.file("log");
    let url = log.split_once("metrics are at ").unwrap().1.lines().next().unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let metrics = client.get(url).send().await.unwrap().text().await.unwrap();
    for sample in [
        "racemark_gate_calls_total 3",
        r#"racemark_gate_unchecked_calls_total{reason="guessed_read"} 0"#,
        r#"racemark_gate_refusals_total{mode="enforce",reason="write_without_read"} 1"#,
        r#"racemark_writes_needing_read_total{service="racemark"} 1"#,
        r#"racemark_read_before_write_compliance_rate{service="racemark"} 1"#,
    ] {
        assert_has(&metrics, sample);
    }
}

#[tokio::test]
async fn its_spans_read_back_as_the_calls_and_a_refusal_reaches_the_service() {
    let (folder, collector) = (tempfile::tempdir().unwrap(), MockServer::start().await);
    Mock::given(path("/v1/traces")).respond_with(ResponseTemplate::new(200)).mount(&collector).await;
    let config = folder.path().join("racemark.toml");
    let settings = format!(
        "listen = '127.0.0.1:0'
         access.token = '{SECRET}'
         webhooks.gate = {{ type = 'standard', secrets = ['{SECRET}'] }}"
    );
    std::fs::write(&config, settings).unwrap();
    let service = Server::with_config(&config, &[]).await;
    let variables = [
        ("RACEMARK_GATE_SECRET", SECRET),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.uri()),
        ("OTEL_SERVICE_NAME", "clerk"),
    ];
    let flags = ["--notify", &format!("{}/webhooks/gate", service.url)];
    let mut rig = Rig::with(STOCK, &flags, &variables).await.listing(json!([])).await;
    rig.reads("A", 100).await;
    rig.sets("B", 1).await;
    rig.is_refused(&[]).await;
    rig.end().await;

    let spans: Vec<u8> = collector.received_requests().await.unwrap().into_iter().flat_map(|it| it.body).collect();
    let calls = crate::analysis::support::racemark(&["calls", "-"], spans).stdout;
    for part in [r#""service":"clerk""#, r#""tool":"get","args":{"sku":"A"}"#, "racemark gate: write_without_read"] {
        assert_has(&calls, part);
    }
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let list = client.get(format!("{}/v1/investigations", service.url)).bearer_auth(SECRET).send().await.unwrap();
    let investigation = list.json::<serde_json::Value>().await.unwrap()["investigations"][0].take();
    assert_eq!(text(&investigation["title"]), "racemark gate refused set on stock/B: write_without_read");
    assert_eq!(investigation["service"], "clerk");
}

/// Two gates each pass one side of a lost update on `key`. Returns their records.
async fn records_of_a_race(key: &str, variables: &[(&str, &str)]) -> String {
    let start = async || {
        let flags = ["--mode", "observe", "--record", "calls.jsonl"];
        Rig::with(STOCK, &flags, variables).await.listing(json!([])).await
    };
    let (mut gates, mut records) = ([start().await, start().await], String::new());
    for gate in &mut gates {
        gate.reads(key, 100).await;
    }
    for (gate, stock) in gates.iter_mut().zip([95, 97]) {
        gate.passes("set", json!({ "sku": key, "count": stock }), done()).await;
        gate.end().await;
        records += &gate.file("calls.jsonl");
    }
    records
}

#[tokio::test]
async fn two_gates_records_of_one_race_show_it_without_naming_its_record() {
    let state = tempfile::tempdir().unwrap();
    let one_user = [("XDG_STATE_HOME", state.path().to_str().unwrap())];
    for key in ["ann@customer.example", "4111111111111111"] {
        let records = records_of_a_race(key, &one_user).await;
        assert!(!records.contains(key), "{records}");
        let report = crate::analysis::support::report(records, STOCK);
        assert_eq!(report.findings[0].kind, racemark::report::Kind::LostUpdate);
    }
    let key_file = std::fs::metadata(state.path().join("racemark/redaction.key")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&key_file) & 0o777, 0o600);
}

#[tokio::test]
async fn an_address_has_another_pseudonym_for_each_user_so_a_guess_cannot_be_confirmed() {
    let records = records_of_a_race("ann@customer.example", &[]).await;
    let pseudonyms: std::collections::BTreeSet<_> = records.split("[email:").skip(1).map(|rest| &rest[..12]).collect();
    assert_eq!(pseudonyms.len(), 2, "{records}");
}
