//! A resource's name with places to fill in, such as `inventory/{args.sku}`.

use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::analysis::meaning::path::{Path, Root};
use crate::analysis::meaning::resource::ResourcePattern;
use crate::analysis::meaning::view::CallView;
use crate::analysis::meaning::words::singular;
use crate::analysis::meaning::{CanonicalValue, Resource, System};
use crate::analysis::trace::Name;

/// A call that names more resources than this is tied to the first of them only, and the report says so.
pub(crate) const MAX_RESOURCES: usize = 1000;
/// The same goes for one whose resources would hold more than this in copies of one key.
const MAX_COPIED_BYTES: usize = 16 << 20;

/// The resources of one call.
pub(crate) struct Filled {
    pub(crate) resources: Vec<Resource>,
    /// It names more.
    pub(crate) is_cut: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Template {
    /// As it was written.
    pub(crate) text: String,
    parts: Vec<Part>,
    /// Set if it has no places.
    constant: Option<Name>,
    pub(crate) pattern: Arc<ResourcePattern>,
    is_wildcard: bool,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Place(Path),
    /// Written `{args.region?}`. If it is empty, it is left out with the separator before it.
    OptionalPlace(Path),
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (mut parts, mut pattern, mut rest) = (Vec::new(), String::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            let (path, after) = after.split_once('}').ok_or_else(|| format!("a `{{` in `{text}` is never closed"))?;
            let place = match path.strip_suffix('?') {
                Some(path) => Part::OptionalPlace(path.to_owned().try_into()?),
                None => Part::Place(path.to_owned().try_into()?),
            };
            parts.extend([Part::Text(before.to_owned()), place]);
            pattern.extend([before, "*"]);
            rest = after;
        }
        if text.trim().is_empty() {
            return Err("a resource needs a name, such as \"orders/{args.id}\"".to_owned());
        }
        pattern.push_str(rest);
        parts.push(Part::Text(rest.to_owned()));
        let constant = (parts.len() == 1).then(|| rest.into());
        Ok(Self { parts, constant, pattern: ResourcePattern::new(pattern), is_wildcard: rest.ends_with('*'), text })
    }
}

impl Template {
    /// The resources of a call: several where a place holds a list, and none where one is empty.
    pub(in crate::analysis::meaning) fn fill(&self, view: &CallView, system: System) -> Filled {
        let folder = view.call.origin.cwd.as_deref().filter(|_| system == System::Host);
        let mut is_cut = false;
        let mut resources =
            vec![Resource { is_wildcard: self.is_wildcard, ..Resource::new(system, self.pattern.clone()) }];
        for part in &self.parts {
            match part {
                Part::Text(text) => resources.iter_mut().for_each(|resource| resource.name.push_str(text)),
                Part::Place(path) | Part::OptionalPlace(path) => match keys(view, path, folder).as_slice() {
                    [] if matches!(part, Part::OptionalPlace(_)) => {
                        for resource in &mut resources {
                            resource.name.truncate(resource.name.trim_end_matches('/').len());
                        }
                    }
                    [key] if resources.len() == 1 => resources[0].push_key(key),
                    keys => {
                        let longest_name = resources.iter().map(|resource| resource.name.len()).max().unwrap_or(0);
                        let longest_key = keys.iter().map(CompactString::len).max().unwrap_or(0);
                        let limit = (MAX_COPIED_BYTES / (longest_name + longest_key + 1)).clamp(1, MAX_RESOURCES);
                        is_cut |= resources.len() * keys.len() > limit;
                        let pairs =
                            resources.iter().flat_map(|resource| keys.iter().map(move |key| (resource.clone(), key)));
                        resources = pairs
                            .take(limit)
                            .map(|(mut resource, key)| {
                                resource.push_key(key);
                                resource
                            })
                            .collect();
                    }
                },
            }
        }
        resources.iter_mut().for_each(Resource::tidy_wildcard);
        Filled { resources, is_cut }
    }

    /// The text itself, filled in, where a template names a field.
    pub(in crate::analysis::meaning) fn text_for(&self, view: &CallView) -> Option<Name> {
        self.constant.clone().or_else(|| Some(self.fill(view, System::Shared).resources.pop()?.name.as_str().into()))
    }

    /// Everything that the template could name, for a call whose result, which would have said which, is missing.
    pub(crate) fn collection(&self, system: System) -> Option<Resource> {
        let Some(Part::Text(prefix)) = self.parts.first().filter(|_| self.is_named_by_result()) else { return None };
        Some(Resource {
            name: format!("{prefix}*").into(),
            is_wildcard: true,
            ..Resource::new(system, self.pattern.clone())
        })
    }

    /// Whether a create adds to this resource, instead of making it: `comments/{args.post_id}`, not `posts/{args.post_id}`.
    pub(crate) fn is_collection(&self) -> bool {
        let names_another_thing = |path: &Path| {
            let name = path.last_name().to_lowercase();
            let owner = name.strip_suffix("id").map(|owner| owner.trim_end_matches(['_', '-', 'y']));
            owner.is_some_and(|owner| !self.pattern.text.to_lowercase().contains(owner))
        };
        let ends_in_plural = self.pattern.part.as_deref().is_some_and(|part| singular(part) != part);
        self.is_wildcard
            || ends_in_plural
            || self.is_named_by_result()
            || self.places().last().is_none_or(names_another_thing)
    }

    fn is_named_by_result(&self) -> bool {
        self.places().any(|path| path.root == Root::Result)
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = &Path> {
        self.parts.iter().filter_map(|part| match part {
            Part::Place(path) | Part::OptionalPlace(path) => Some(path),
            Part::Text(_) => None,
        })
    }
}

fn keys(view: &CallView, path: &Path, folder: Option<&str>) -> Vec<CompactString> {
    let values = view.all(path);
    let values =
        values.iter().flat_map(|value| value.as_array().map_or(std::slice::from_ref(value.as_ref()), Vec::as_slice));
    let key = |value: &Value| match value {
        Value::String(text) if text.is_empty() || crate::analysis::trace::is_placeholder(text) => None,
        Value::String(text) => Some(if path.is_file { resolve(folder, text).into() } else { text.into() }),
        Value::Number(_) | Value::Bool(_) => Some(CanonicalValue::from(value).to_compact_string()),
        _ => None,
    };
    // One more than the limit shows that it was passed.
    values.filter_map(key).take(MAX_RESOURCES + 1).collect()
}

/// Where `path` leads from `folder`.
pub(crate) fn resolve(folder: Option<&str>, path: &str) -> String {
    let is_absolute = path.starts_with(['/', '\\', '~']) || path.contains(":/") || path.contains(":\\");
    match folder {
        Some(folder) if !is_absolute => normalise_path(&format!("{folder}/{path}")),
        _ => normalise_path(path),
    }
}

/// Removes `.`, `..` and doubled or trailing slashes, without looking at any disk.
fn normalise_path(path: &str) -> String {
    if path.contains("://") {
        return path.to_owned();
    }
    let is_absolute = path.starts_with(['/', '\\']);
    let mut segments = Vec::new();
    for segment in path.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." if segments.last().is_some_and(|last| *last != "..") => drop(segments.pop()),
            ".." if is_absolute => {}
            name => segments.push(name),
        }
    }
    match (is_absolute, segments.join("/")) {
        (true, joined) => format!("/{joined}"),
        (false, joined) if joined.is_empty() => ".".to_owned(),
        (false, joined) => joined,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_normalised() {
        for (path, normal) in [
            ("./a/../b", "b"),
            ("/a//b/", "/a/b"),
            ("../../a", "../../a"),
            ("/../a", "/a"),
            ("a/..", "."),
            ("a\\b", "a/b"),
        ] {
            assert_eq!(normalise_path(path), normal);
        }
    }

    #[test]
    fn a_create_under_another_things_id_adds_to_a_collection() {
        let is_collection = |text: &str| Template::try_from(text.to_owned()).unwrap().is_collection();
        for collection in
            ["comments/{args.post_id}", "posts/{args.post_id}/comments", "log", "orders/{result.id}", "orders/*"]
        {
            assert!(is_collection(collection), "{collection}");
        }
        for item in ["posts/{args.post_id}", "categories/{args.categoryId}", "orders/{args.id}", "files/{args.path}"] {
            assert!(!is_collection(item), "{item}");
        }
    }
}
