//! `${NAME}` in strings. It is replaced after parsing, so that no value can break out of its string.

use toml::Value;

use super::error::{Fault, PathSegment};

/// Looks an environment variable up.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) fn expand(value: &mut Value, environment: Environment<'_>) -> Result<(), Fault> {
    match value {
        Value::String(text) => *text = expand_text(text, environment).map_err(|message| Fault::new(&[], message))?,
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                expand(item, environment).map_err(|fault| fault.inside(PathSegment::Index(index)))?;
            }
        }
        Value::Table(table) => {
            for (name, item) in table.iter_mut() {
                expand(item, environment).map_err(|fault| fault.inside(PathSegment::Key(name.clone())))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn expand_text(mut rest: &str, environment: Environment<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
            .ok_or("`${` must be followed by a variable's name and `}`; write `$${` for the characters themselves")?;
        let value = environment(name)
            .ok_or_else(|| format!("the environment variable {name} is not set; export it, or write the value here"))?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaces_each_variable_once() {
        let expand = |text| expand_text(text, &|name| (name == "A").then(|| "${B}\"".to_owned()));
        assert_eq!(expand("x${A}y${A}").unwrap(), "x${B}\"y${B}\"");
        assert_eq!(expand("$A $${A} $").unwrap(), "$A ${A} $");
        assert!(expand("${B}").unwrap_err().contains("B is not set"));
        for text in ["${", "${}", "${A", "${A:-fallback}"] {
            assert!(expand(text).unwrap_err().contains("must be followed"), "{text}");
        }
    }
}
