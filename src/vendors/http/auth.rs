//! The ways in which vendors take a credential.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Secret;

/// A credential and the header that carries it.
#[derive(Clone, Debug)]
pub enum Auth {
    /// `Authorization: Bearer SECRET`
    Bearer(Secret),
    /// `Authorization: Basic …`, from a user name and a password.
    Basic(String, Secret),
    /// `Authorization: PREFIXSECRET`, for prefixes such as `Token token=` and `GenieKey `.
    Prefixed(&'static str, Secret),
    /// The secret alone, in the named header.
    Header(&'static str, Secret),
}

impl Auth {
    /// The header's name and value.
    pub(super) fn header(&self) -> (&'static str, String) {
        // A secret read from a mounted file often ends in a newline.
        let secret = self.secret().expose().trim();
        match self {
            Self::Bearer(_) => ("authorization", format!("Bearer {secret}")),
            Self::Basic(user, _) => {
                ("authorization", format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}"))))
            }
            Self::Prefixed(prefix, _) => ("authorization", format!("{prefix}{secret}")),
            Self::Header(name, _) => (name, secret.to_owned()),
        }
    }

    pub(super) fn secret(&self) -> &Secret {
        let (Self::Bearer(secret) | Self::Basic(_, secret) | Self::Prefixed(_, secret) | Self::Header(_, secret)) =
            self;
        secret
    }
}
