//! Our requests, and the doubles' replies, against the vendors' own schemas.

use super::contract::Contract;
use super::doubles::datadog::Datadog;
use super::doubles::datadog_apm::DatadogApm;
use super::doubles::langsmith::LangSmith;
use super::doubles::phoenix::Phoenix;
use super::doubles::recorded::{SKU42_DATADOG, SKU42_GENAI, SKU42_LANGSMITH, SKU42_OPENINFERENCE, Story};
use super::doubles::{Double, Vendor};
use super::scene::{incident_of, look};

async fn an_investigation_keeps_to(file: &str, vendor: impl Vendor, story: Story) {
    let (contract, double) = (Contract::load(file), Double::start(vendor).await);
    assert_eq!(look(&double, &incident_of(story)).await.report.findings.len(), 1);
    // Phoenix's file lacks its list of projects, which is tested on a real server's bytes.
    for (request, answer) in double.exchanges().into_iter().filter(|(it, _)| it.url.path() != "/v1/projects") {
        contract.assert_exchange(&request, answer.status, &answer.body);
    }
}

#[tokio::test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
async fn langsmith() {
    let mut langsmith = LangSmith::holding(SKU42_LANGSMITH);
    langsmith.max_page = 3;
    an_investigation_keeps_to("langsmith.json", langsmith, SKU42_LANGSMITH).await;
}

#[tokio::test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
async fn datadog() {
    let mut datadog = Datadog::holding(SKU42_DATADOG);
    datadog.max_page = 3;
    an_investigation_keeps_to("datadog-spans.json", datadog, SKU42_DATADOG).await;
}

#[tokio::test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
async fn datadog_apm() {
    for preview in [true, false] {
        let mut apm = DatadogApm::holding(SKU42_GENAI);
        (apm.max_page, apm.preview) = (3, preview);
        an_investigation_keeps_to("datadog-spans.json", apm, SKU42_GENAI).await;
    }
}

#[tokio::test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
async fn phoenix() {
    let mut phoenix = Phoenix::holding(SKU42_OPENINFERENCE);
    phoenix.max_page = 3;
    an_investigation_keeps_to("phoenix.json", phoenix, SKU42_OPENINFERENCE).await;
}
