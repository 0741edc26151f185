//! What a rule declares. All that is particular to a kind of finding is in its rule's file.

use rayon::prelude::*;

use super::MIN_BATCH;
use super::hit::Hit;
use super::timeline::Timeline;

/// It is also given the hits of the rules before it.
type Find = for<'a> fn(&'a [Timeline<'a>], &[Hit<'a>]) -> Vec<Hit<'a>>;

pub(crate) struct Rule {
    /// Its name in a sentence, such as `lost update`.
    pub(super) label: &'static str,
    /// `None` for a kind that only a model reports.
    pub(super) find: Option<Find>,
    pub(super) gate_prevents: GatePrevents,
    pub(crate) setting: Option<Setting>,
    pub(crate) general: GeneralWording,
}

/// Whether `racemark gate` stops what the rule finds.
pub(super) enum GatePrevents {
    Never,
    /// Unless the tools are declared safe, and so take no lock.
    ByLocking,
    Always,
}

/// The line of a manifest that says that such calls are safe.
pub(crate) struct Setting {
    /// It belongs in the table of the tool at fault, and not at the top.
    pub(crate) of_tool: bool,
    pub(crate) condition: &'static str,
    pub(crate) line: &'static str,
}

impl Setting {
    pub(super) const BLIND: Self =
        Self { of_tool: true, condition: "what it writes never depends on an earlier read", line: "blind = true" };
    pub(super) const ATOMIC: Self =
        Self { of_tool: true, condition: "it takes a lock of its own", line: "atomic = true" };
}

/// What is true of every finding of a kind, for summaries and for readers who may see no values.
pub(crate) struct GeneralWording {
    /// Of its cluster in a summary.
    pub(crate) heading: &'static str,
    /// What happened in a session that has it.
    pub(crate) story: &'static str,
    pub(super) observed: &'static str,
    pub(super) expected: &'static str,
    pub(super) harm: &'static str,
    /// `{tool}` stands for the tool at fault.
    pub(super) fix: &'static str,
}

/// Runs a rule that looks at one resource at a time, on every core.
pub(super) fn in_each<'a, Hits: IntoIterator<Item = Hit<'a>>>(
    timelines: &'a [Timeline<'a>],
    find: impl Fn(&'a Timeline<'a>) -> Hits + Send + Sync,
) -> Vec<Hit<'a>> {
    timelines.par_iter().with_min_len(MIN_BATCH).flat_map_iter(find).collect()
}

/// Makes [`Kind`](super::Kind) from the list of rules.
macro_rules! rules {
    ($($kind:ident => $module:ident: $meaning:literal,)*) => {
        /// The rule that a finding breaks. Of several that hold, the first names the finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        #[non_exhaustive]
        pub enum Kind {
            $(#[doc = $meaning] $kind,)*
        }

        impl Kind {
            pub(crate) const ALL: &[Self] = &[$(Self::$kind,)*];

            pub(crate) fn rule(self) -> &'static Rule {
                match self {
                    $(Self::$kind => &$module::RULE,)*
                }
            }
        }
    };
}
pub(super) use rules;
