//! One story as five agent stacks recorded it: an agent reads SKU-42 at 100, another session sells 5, and the first
//! writes 97.

use chrono::{DateTime, Utc};

/// The tools of the story.
pub(crate) const MANIFEST: &str = include_str!("../../../fixtures/sources/inventory.toml");
/// The agents' service.
pub(crate) const SERVICE: &str = "ops-agent";

/// Two traces, in the format that the stack sends.
#[derive(Clone, Copy)]
pub(crate) struct Story {
    pub json: &'static str,
    /// The trace that wrote 97.
    pub overwriter: &'static str,
    /// The trace that wrote 95.
    pub seller: &'static str,
    /// The Unix time by which both had ended.
    ended: i64,
}

impl Story {
    pub(crate) fn ended(&self) -> DateTime<Utc> {
        DateTime::from_timestamp(self.ended, 0).expect("a valid time")
    }
}

/// Pydantic AI, in OTLP.
pub(crate) const SKU42_GENAI: Story = Story {
    json: include_str!("../../../fixtures/sources/sku42.genai.json"),
    overwriter: "a4f79921447f2cc4509180980bce8ab0",
    seller: "bb172cd42a2ea4ef8c4486bdb0ae1e5f",
    ended: 1_798_173_389,
};

/// The OpenAI Agents SDK, in OTLP.
pub(crate) const SKU42_OPENINFERENCE: Story = Story {
    json: include_str!("../../../fixtures/sources/sku42.openinference.json"),
    overwriter: "d79abc21d0e1b1a778034baebb2b5b02",
    seller: "fe6964234e8ded28445be20059906d0c",
    ended: 1_798_173_477,
};

/// The Vercel AI SDK, in OTLP.
pub(crate) const SKU42_VERCEL: Story = Story {
    json: include_str!("../../../fixtures/sources/sku42.vercel.json"),
    overwriter: "f7083bf052b89b772f084115336ebe9d",
    seller: "70fbef256f91290fbb590348fcedbe50",
    ended: 1_798_173_498,
};

/// LangGraph, as LangSmith runs.
pub(crate) const SKU42_LANGSMITH: Story = Story {
    json: include_str!("../../../fixtures/sources/sku42.langsmith.json"),
    overwriter: "01a2ab7c-d334-7628-af28-114351e417f7",
    seller: "01a2ab7c-d34a-76eb-9d6a-5288c58eca09",
    ended: 1_798_173_416,
};

/// LangGraph, as Datadog span events.
pub(crate) const SKU42_DATADOG: Story = Story {
    json: include_str!("../../../fixtures/sources/sku42.datadog.json"),
    overwriter: "6b2df30500000000879146a6ab38e68d",
    seller: "6b2df30500000000a420b1e22f4f4034",
    ended: 1_798_173_447,
};
