//! Who may see trace data. A handler asks for proof by taking one of these types as an argument.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::header::AUTHORIZATION;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Problem, State};

/// A program that sent the token as a Bearer.
pub struct ApiClient;

/// A person whose browser sent the token as a Basic password, or an [`ApiClient`].
///
/// A browser sends that password whichever site asks it to, so this must never be enough to change anything.
pub struct Reader;

impl FromRequest for ApiClient {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(is_the_token(request, bearer(request)).and_then(|valid| valid.then_some(Self).ok_or(Problem::NoToken)))
    }
}

impl FromRequest for Reader {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let given = bearer(request).or_else(|| basic_password(request));
        ready(is_the_token(request, given).and_then(|valid| valid.then_some(Self).ok_or(Problem::NotSignedIn)))
    }
}

fn is_the_token(request: &HttpRequest, given: Option<String>) -> Result<bool, Problem> {
    let access = request.app_data::<Data<State>>().and_then(|state| state.access.as_ref());
    let access = access.ok_or(Problem::NotFound("this route is off until the configuration has an [access] token"))?;
    // Hashing first keeps the token's length from showing in the time taken.
    let expected = Sha256::digest(access.token.expose().trim());
    Ok(given.is_some_and(|given| Sha256::digest(given).ct_eq(&expected).into()))
}

fn bearer(request: &HttpRequest) -> Option<String> {
    credentials(request, "Bearer").map(str::to_owned)
}

fn basic_password(request: &HttpRequest) -> Option<String> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(credentials(request, "Basic")?).ok()?).ok()?;
    pair.split_once(':').map(|(_user, password)| password.to_owned())
}

fn credentials<'a>(request: &'a HttpRequest, scheme: &str) -> Option<&'a str> {
    let (given_scheme, credentials) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given_scheme.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}
