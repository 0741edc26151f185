//! Tool calls to accesses: what each call did to which resource, and whether it worked.

mod access;
mod align;
mod canonical;
mod catalogue;
mod draft;
mod guess;
mod identity;
mod interpret;
mod languages;
mod manifest;
mod outcome;
mod packs;
mod patch;
mod refusal;
mod resource;
mod rule_set;
mod signature;
mod tools_list;
mod view;
mod words;

pub(crate) use self::access::{Access, Effect, Informs, descendants, leaves};
pub(crate) use self::canonical::CanonicalValue;
pub(crate) use self::catalogue::{Catalogue, PairedRead};
pub(crate) use self::draft::draft;
pub(crate) use self::identity::{is_key_or_token, result_ids};
pub(crate) use self::interpret::{CallMeaning, Interpretation, MeaningSource};
pub(crate) use self::languages::shell::may_be_one_repository;
pub(crate) use self::manifest::rule::{Op, ToolRule};
pub use self::manifest::{Manifest, ManifestError};
pub(crate) use self::outcome::{Failure, Outcome, error_message, plain_outcome};
pub(crate) use self::patch::Patch;
pub(crate) use self::resource::{Resource, System};
pub(crate) use self::signature::Signatures;
pub(crate) use self::view::result_of;
pub(crate) use self::words::words;
