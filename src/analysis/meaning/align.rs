//! Where a manifest declares only some tools, the rest take its names for the resources that they share.

use toml::{Table, Value};

use super::ToolRule;

/// What a declared tool's resource would have been called, and what its manifest calls it.
pub(super) struct Renaming {
    proposed: Outline,
    declared: Outline,
    is_local: bool,
}

/// A template as the texts around its places, and the places between them.
struct Outline {
    texts: Vec<String>,
    places: Vec<String>,
}

impl Outline {
    fn of(template: &str) -> Self {
        let pieces = || template.split(['{', '}']).map(str::to_owned);
        Self { texts: pieces().step_by(2).collect(), places: pieces().skip(1).step_by(2).collect() }
    }

    fn template(&self) -> String {
        let places = self.places.iter().map(|place| format!("{{{place}}}")).chain([String::new()]);
        self.texts.iter().zip(places).map(|(text, place)| format!("{text}{place}")).collect()
    }
}

impl Renaming {
    pub(super) fn new(proposed: &Table, declared: &ToolRule) -> Option<Self> {
        let proposed = proposed.get("resource")?;
        let proposed = Outline::of(proposed.get(0).unwrap_or(proposed).as_str()?);
        let template = declared.resource.first().map_or("", |template| &template.text);
        (!proposed.places.is_empty() && !declared.has_language()).then(|| Self {
            proposed,
            declared: Outline::of(template),
            is_local: declared.local,
        })
    }

    /// Whether `own` names the proposed resource, or all such.
    fn covers(&self, own: &Outline) -> bool {
        own.texts == self.proposed.texts || self.is_wildcard(own)
    }

    fn is_wildcard(&self, own: &Outline) -> bool {
        own.places.is_empty() && own.texts[0].strip_suffix('*') == Some(&self.proposed.texts[0])
    }

    /// `None` if the declared name is made of something that was not foreseen.
    fn rename(&self, own: &Outline) -> Option<String> {
        let prefix = Some(&self.declared.texts[0]).filter(|prefix| !prefix.is_empty())?;
        if self.is_wildcard(own) {
            return Some(format!("{prefix}*"));
        }
        let counterpart = |place: &String| {
            let is_it = |proposed: &String| proposed.trim_end_matches('?') == place.trim_end_matches('?');
            own.places.get(self.proposed.places.iter().position(is_it)?).cloned()
        };
        let places = self.declared.places.iter().map(counterpart).collect::<Option<_>>()?;
        Some(Outline { texts: self.declared.texts.clone(), places }.template())
    }
}

/// Renames the resources in a proposed rule.
pub(super) fn align(table: &mut Table, renamings: &[Renaming]) {
    let Some(resource) = table.get_mut("resource") else { return };
    let templates = match resource {
        Value::Array(templates) => templates.as_mut_slice(),
        template => std::slice::from_mut(template),
    };
    let mut settings = Vec::new();
    for template in templates {
        let own = Outline::of(template.as_str().unwrap_or_default());
        let Some(renaming) = renamings.iter().find(|renaming| renaming.covers(&own)) else { continue };
        match renaming.rename(&own) {
            Some(renamed) => {
                *template = renamed.into();
                settings.push(("local", renaming.is_local));
            }
            // Its read may now go by another name, and must not be missed.
            None => settings.push(("blind", true)),
        }
    }
    table.extend(settings.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
}
