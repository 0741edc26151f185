//! Gives an environment one name, so that `prod` and `Production` do not split a resource in two.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use crate::analysis::trace::span::Span;
use crate::analysis::trace::text::excerpt;
use crate::analysis::trace::{InputProblem, Name, ProblemKind};

const ABBREVIATIONS: [(&str, &str); 6] = [
    ("prod", "production"),
    ("prd", "production"),
    ("stage", "staging"),
    ("stg", "staging"),
    ("dev", "development"),
    ("test", "testing"),
];

/// What an environment's name usually has in it.
const STAGES: [&str; 9] =
    ["production", "staging", "development", "testing", "qa", "uat", "preprod", "preview", "local"];

/// Calls in different environments never meet, so an `env` that means something else would hide their race.
pub(super) fn doubt(spans: &[Span]) -> Option<InputProblem> {
    let has_short_env =
        |span: &&Span| span.execution().and_then(|call| call.logged.as_ref()).is_some_and(|it| it.has_short_env);
    let names: HashSet<&Name> =
        spans.iter().filter(has_short_env).filter_map(|span| span.origin.environment.as_ref()).collect();
    let unusual = names.iter().filter(|name| !spelled_out(name).split('-').any(|word| STAGES.contains(&word))).min()?;
    if spans.iter().filter_map(|span| span.origin.environment.as_ref()).all(|name| name == *unusual) {
        return None;
    }
    let message = format!(
        "\"env\" is \"{}\", and keeps calls apart; if it means \"environment\", rename it so, and otherwise leave it out",
        excerpt(unusual, 40)
    );
    Some(InputProblem::new(ProblemKind::UnknownField, message))
}

/// Of the spellings that a history has, the first in the alphabet stays.
pub(super) fn unify(spans: &mut [Span]) {
    let spellings: HashSet<&Name> = spans.iter().filter_map(|span| span.origin.environment.as_ref()).collect();
    let mut by_meaning = BTreeMap::<String, Vec<&Name>>::new();
    for spelling in spellings {
        by_meaning.entry(spelled_out(spelling)).or_default().push(spelling);
    }
    let mut renamed = BTreeMap::new();
    for mut spellings in by_meaning.into_values() {
        spellings.sort();
        renamed.extend(spellings[1..].iter().map(|&other| (other.clone(), spellings[0].clone())));
    }
    for span in spans {
        if let Some(name) = span.origin.environment.as_ref().and_then(|own| renamed.get(own)) {
            Arc::make_mut(&mut span.origin).environment = Some(name.clone());
        }
    }
}

/// `prod` is `Production`, and `prod-canary` is another.
pub(crate) fn is_same_environment(one: &str, other: &str) -> bool {
    one == other || spelled_out(one) == spelled_out(other)
}

fn spelled_out(name: &str) -> String {
    let name = name.to_lowercase();
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let words = words.map(|word| ABBREVIATIONS.iter().find(|(short, _)| *short == word).map_or(word, |(_, long)| long));
    words.collect::<Vec<_>>().join("-")
}
