//! Our requests, and the doubles' replies, against the vendors' own schemas.

use super::contract::Contract;
use super::doubles::datadog::Datadog;
use super::doubles::langsmith::LangSmith;
use super::doubles::recorded::{SKU42_DATADOG, SKU42_LANGSMITH, Story};
use super::doubles::{Double, Vendor};
use super::scene::{incident_of, look};

async fn an_investigation_keeps_to(file: &str, vendor: impl Vendor, story: Story) {
    let (contract, double) = (Contract::load(file), Double::start(vendor).await);
    assert_eq!(look(&double, &incident_of(story)).await.report.findings.len(), 1);
    for (request, answer) in double.exchanges() {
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
