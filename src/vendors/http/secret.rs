//! A credential that cannot be printed by accident.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::de::{self, Deserialize, Deserializer};

/// A key, token or password. It is never blank, has no `Display` or `Serialize`, and is wiped when dropped.
#[derive(Clone, JsonSchema)]
#[schemars(inline, description = "", extend("writeOnly" = true))]
pub struct Secret(#[schemars(with = "String", length(min = 1))] SecretString);

/// A secret with nothing in it, which is nearly always a variable that was set to nothing.
#[derive(Debug, thiserror::Error)]
#[error("the secret is empty; give it a value, or check the environment variable that it names")]
pub struct EmptySecret;

impl Secret {
    /// The text itself, for the one place where it is sent or compared.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl FromStr for Secret {
    type Err = EmptySecret;

    fn from_str(text: &str) -> Result<Self, EmptySecret> {
        if text.trim().is_empty() { Err(EmptySecret) } else { Ok(Self(text.into())) }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Serde's own message for a wrong type would quote the value.
        let text = String::deserialize(deserializer).map_err(|_| de::Error::custom("a secret must be a string"))?;
        text.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn never_prints() {
        let secret: Secret = serde_json::from_str(r#""hunter2""#).unwrap();
        assert_eq!((secret.expose(), format!("{secret:?}").as_str()), ("hunter2", "[secret]"));
    }

    #[test]
    fn refuses_blanks_and_numbers_without_quoting_them() {
        let error = |json| serde_json::from_str::<Secret>(json).unwrap_err().to_string();
        assert!(error(r#"" ""#).contains("empty"));
        assert!(!error("8675309").contains("8675309"));
    }
}
