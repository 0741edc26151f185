//! Every way in which a request is refused. The reply is `{"error": "…"}`.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use serde_json::json;

use super::body::MAX_BODY_SECONDS;
use crate::service::config::Permission;
use crate::service::store;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    BadSignature(String),
    #[error("send one of the configuration's tokens as `Authorization: Bearer TOKEN`")]
    NotSignedIn,
    #[error("this needs the `{0}` scope; ask whoever runs racemark")]
    NotAllowed(Permission),
    #[error("you are limited to some services, and {0}; ask whoever runs racemark")]
    BeyondServices(&'static str),
    #[error("this did not come from a current page of racemark; reload the page, or send JSON or a Bearer token")]
    Forged,
    #[error("{0}")]
    NotFound(&'static str),
    #[error("{0}")]
    Conflict(String),
    #[error("the body did not arrive within {MAX_BODY_SECONDS} seconds")]
    TooSlow,
    #[error("the body is over the limit of {0} bytes")]
    TooLarge(usize),
    /// The one status that every sender retries.
    #[error("the database is not available; try again")]
    Unavailable,
    #[error("the queue is full, and nothing was stored; try again")]
    Full,
}

impl From<store::Error> for Problem {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::StrongerEvidence { .. } | store::Error::AlreadyDecided(_) => {
                return Self::Conflict(error.to_string());
            }
            store::Error::NoSuchRecord(_) => return Self::BadRequest(error.to_string()),
            _ => {}
        }
        tracing::error!(%error, "a request was refused");
        if matches!(error, store::Error::Full) { Self::Full } else { Self::Unavailable }
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::BadSignature(_) | Self::NotSignedIn => StatusCode::UNAUTHORIZED,
            Self::NotAllowed(_) | Self::BeyondServices(_) | Self::Forged => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unavailable | Self::Full => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self {
            Self::NotSignedIn => response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
            Self::Unavailable | Self::Full => response.insert_header((header::RETRY_AFTER, "5")),
            _ => &mut response,
        }
        .json(json!({ "error": self.to_string() }))
    }
}
