//! The settings of racemark's own trace store, which lives in the service.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::Profile;

pub const DEFAULT_KEEP: Duration = Duration::from_hours(7 * 24);
const SHORTEST_KEEP: Duration = Duration::from_hours(1);
const LONGEST_KEEP: Duration = Duration::from_hours(366 * 24);

/// It has no rate to keep. This gives it three searches at once, which leaves a connection for the pages.
const REQUESTS_PER_MINUTE: u32 = 90;

/// racemark's own store, to which agents export at `POST /v1/traces`. There can be one.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// How long a call is kept after it arrives, from `1h` to a year.
    #[serde(default = "default_keep", deserialize_with = "keep")]
    #[schemars(with = "String", extend("default" = "7d"))]
    pub keep: Duration,
}

fn default_keep() -> Duration {
    DEFAULT_KEEP
}

fn keep<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let keep = humantime_serde::deserialize(deserializer).ok();
    keep.filter(|keep| (SHORTEST_KEEP..=LONGEST_KEEP).contains(keep))
        .ok_or_else(|| de::Error::custom(r#"expected a `keep` from an hour to a year, as in "7d""#))
}

pub(super) fn profile() -> Profile {
    Profile::new("racemark's store", REQUESTS_PER_MINUTE, Duration::ZERO, "Check `database`.")
}
