//! Building a request, sending it, and judging what came back.

use std::error::Error;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{ClientBuilder, Method, Response, redirect};
use serde::Serialize;
use url::Url;

use super::error_body::{ErrorBody, safe_line};
use super::{Auth, BaseUrl, Budget, Failure, Reason, Replicas, Reply, Secret, Settings, fence, retry_after};
use crate::telemetry::clock::Clock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const DEFAULT_MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;

/// A path or query this long may be a credential, as a Slack webhook's is. Shorter ones are words like `/v1`.
const SHORTEST_SECRET_PATH: usize = 16;

/// The connection pools. Make one and share it.
#[derive(Clone, Debug)]
pub struct Client {
    remote: reqwest::Client,
    /// Ignores the environment's proxy, which would take "this host" to mean itself.
    loopback: reqwest::Client,
    clock: Clock,
    longest_wait: Duration,
    /// Divides every budget.
    pub replicas: Replicas,
}

impl Client {
    /// Trusts the system's certificate authorities, and uses the proxy that the environment names.
    pub fn new(clock: Clock) -> Result<Self, Failure> {
        Self::with_settings(clock, &Settings::default())
    }

    /// Fails if a certificate authority cannot be loaded, or the proxy's address is not one.
    pub fn with_settings(clock: Clock, settings: &Settings) -> Result<Self, Failure> {
        let authorities = settings.authorities()?;
        let pool = |route: ClientBuilder| {
            route
                .user_agent(concat!("racemark/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .redirect(redirect::Policy::none())
                .tls_certs_merge(authorities.clone())
                .build()
                .map_err(|error| {
                    let fix = "install CA certificates, and check http.ca_files";
                    Failure::new(Reason::BadRequest, format!("cannot set up HTTPS ({}); {fix}", root_cause(&error)))
                })
        };
        let (remote, loopback) = match settings.proxy()? {
            Some(proxy) => pool(ClientBuilder::new().proxy(proxy)).map(|pool| (pool.clone(), pool))?,
            None => (pool(ClientBuilder::new())?, pool(ClientBuilder::new().no_proxy())?),
        };
        Ok(Self { remote, loopback, clock, longest_wait: settings.longest_wait, replicas: Replicas::default() })
    }

    /// The bare pool that reaches `base`, for relaying requests that are not ours.
    pub(crate) fn pool(&self, base: &BaseUrl) -> &reqwest::Client {
        if base.is_loopback() { &self.loopback } else { &self.remote }
    }

    /// The API at `base`. Failures call it by the name `vendor`.
    pub fn api(&self, vendor: &'static str, base: &BaseUrl) -> Api {
        let private_parts = [base.path(), base.query()].into_iter().filter(|part| part.len() >= SHORTEST_SECRET_PATH);
        Api {
            client: self.clone(),
            vendor,
            base: base.clone(),
            headers: Ok(HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))])),
            secrets: private_parts.filter_map(|part| part.parse().ok()).collect(),
            budget: None,
            timeout: DEFAULT_TIMEOUT,
            max_reply_bytes: DEFAULT_MAX_REPLY_BYTES,
        }
    }
}

/// One vendor's API: its address, credentials and limits.
#[derive(Clone, Debug)]
pub struct Api {
    client: Client,
    vendor: &'static str,
    base: BaseUrl,
    headers: Result<HeaderMap, Failure>,
    secrets: Vec<Secret>,
    budget: Option<Budget>,
    timeout: Duration,
    max_reply_bytes: usize,
}

impl Api {
    /// Sends a credential with every request. May be called more than once.
    pub fn auth(mut self, auth: Auth) -> Self {
        let (name, value) = auth.header();
        // What a server echoes of Basic credentials is their encoded form.
        self.secrets.extend(value.strip_prefix("Basic ").and_then(|encoded| encoded.parse().ok()));
        self.header(name, &value).conceal(auth.secret())
    }

    /// Sends a header with every request.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers = self.headers.and_then(|headers| with_header(headers, name, value));
        self
    }

    /// Keeps a secret that travels in request bodies out of failures.
    pub fn conceal(mut self, secret: &Secret) -> Self {
        self.secrets.push(secret.clone());
        self
    }

    /// Paces requests, and holds them all back while the vendor has asked for a pause.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// For endpoints that the budget's limit does not cover.
    pub fn without_budget(self) -> Self {
        Self { budget: None, ..self }
    }

    /// Limits the time from connecting to the reply's last byte. The default is 15 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Limits a reply's size once decompressed. The default is 16 MiB.
    pub fn max_reply_bytes(self, max_reply_bytes: usize) -> Self {
        Self { max_reply_bytes, ..self }
    }

    /// A GET of the path made of `segments`, which are encoded and so may come from a payload.
    pub fn get(&self, segments: &[&str]) -> Request<'_> {
        self.request(Method::GET, segments)
    }

    /// A POST; see [`Api::get`].
    pub fn post(&self, segments: &[&str]) -> Request<'_> {
        self.request(Method::POST, segments)
    }

    /// A request with any method; see [`Api::get`].
    pub fn request(&self, method: Method, segments: &[&str]) -> Request<'_> {
        let url = self.base.join(segments).ok_or_else(|| self.fail(Reason::BadRequest, "cannot be asked for that id"));
        Request { api: self, method, url, headers: self.headers.clone(), body: Ok(None) }
    }

    /// A failure that reads "VENDOR `what`", with URLs and secrets removed, so `what` may quote a reply.
    pub fn fail(&self, reason: Reason, what: &str) -> Failure {
        Failure::new(reason, format!("{} {}", self.vendor, safe_line(what, &self.secrets)))
    }

    async fn wait_for_turn(&self) -> Result<(), Failure> {
        let Some(budget) = &self.budget else { return Ok(()) };
        let longest_wait = if fence::may_wait() { self.client.longest_wait } else { Duration::ZERO };
        let wait = budget.reserve(&self.client.clock, &self.client.replicas, longest_wait).map_err(|wait| Failure {
            retry_after: Some(wait),
            ..self.fail(Reason::Throttled, "was not asked, to stay inside its rate limit")
        })?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    async fn read(&self, mut response: Response, max_bytes: usize) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            if body.len() + chunk.len() > max_bytes {
                return Err(self.fail(Reason::TooLarge, &format!("sent a reply of over {max_bytes} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        let error = error.without_url();
        let cause = root_cause(&error);
        if is_certificate_error(&error) {
            let fix = "if a private authority signed it, list that in http.ca_files";
            self.fail(Reason::Unreachable, &format!("has a certificate that is not trusted ({cause}); {fix}"))
        } else if error.is_connect() {
            self.fail(Reason::Unreachable, &format!("could not be reached: {cause}"))
        } else if error.is_timeout() {
            self.fail(Reason::Timeout, &format!("did not answer within {}", humantime::format_duration(self.timeout)))
        } else if error.is_builder() {
            self.fail(Reason::BadRequest, &format!("cannot be sent that request: {cause}"))
        } else {
            self.fail(Reason::Interrupted, &format!("broke off its reply: {cause}"))
        }
    }

    async fn refusal(&self, response: Response) -> Failure {
        let (status, now) = (response.status().as_u16(), self.client.clock.now());
        let reason = Reason::of_status(status);
        let retry_after = retry_after::read(response.headers(), reason == Reason::Throttled, now);
        if let (Reason::Throttled, Some(budget), Some(wait)) = (reason, &self.budget, retry_after) {
            budget.keep_quiet(now + wait);
        }
        let advice = response.headers().get("x-should-retry").and_then(|value| value.to_str().ok()?.parse().ok());

        // The status is the news; a body that cannot be read only costs the detail.
        let error_body = ErrorBody::read(&self.read(response, MAX_ERROR_BYTES).await.unwrap_or_default());
        let failure = match error_body.text().trim() {
            "" => self.fail(reason, &format!("answered {status}")),
            text => self.fail(reason, &format!("answered {status}: {text}")),
        };
        Failure {
            retryable: advice.unwrap_or(failure.retryable),
            retry_after,
            status: Some(status),
            codes: error_body.codes.iter().map(|code| safe_line(code, &self.secrets)).collect(),
            ..failure
        }
    }
}

/// A request being built. A part that is not valid makes [`Request::send`] fail, with nothing sent.
#[must_use]
pub struct Request<'a> {
    api: &'a Api,
    method: Method,
    url: Result<Url, Failure>,
    headers: Result<HeaderMap, Failure>,
    body: Result<Option<Vec<u8>>, Failure>,
}

impl Request<'_> {
    /// Adds a query parameter. A name may be repeated.
    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        if let Ok(url) = &mut self.url {
            url.query_pairs_mut().append_pair(name, &value.to_string());
        }
        self
    }

    /// Adds a query parameter that may have no value, such as a cursor.
    pub fn query_if_some(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |request, value| request.query(name, value))
    }

    /// Sets a header, in place of any of that name.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers = self.headers.and_then(|headers| with_header(headers, name, value));
        self
    }

    /// Sends `body` as JSON.
    pub fn json(self, body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(bytes) => self.body("application/json", bytes),
            Err(error) => {
                Self { body: Err(self.api.fail(Reason::BadRequest, &format!("needs JSON: {error}"))), ..self }
            }
        }
    }

    /// Sends exactly these bytes.
    pub fn body(self, content_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { body: Ok(Some(bytes.into())), ..self }.header(CONTENT_TYPE.as_str(), content_type)
    }

    /// Sends the request once. Any status but 2xx is a failure.
    #[tracing::instrument(name = "request", skip_all, fields(vendor = self.api.vendor, method = %self.method))]
    pub async fn send(self) -> Result<Reply, Failure> {
        let api = self.api;
        let pool = api.client.pool(&api.base);
        let may_change_something = !self.method.is_safe();
        let mut request = pool.request(self.method, self.url?).headers(self.headers?).timeout(api.timeout);
        if let Some(body) = self.body? {
            request = request.body(body);
        }
        api.wait_for_turn().await?;
        if may_change_something {
            fence::check().await?;
        }
        let response = request.send().await.map_err(|error| api.broken(error))?;
        if !response.status().is_success() {
            return Err(api.refusal(response).await);
        }
        let headers = response.headers().clone();
        Ok(Reply { vendor: api.vendor, headers, body: api.read(response, api.max_reply_bytes).await? })
    }
}

fn with_header(mut headers: HeaderMap, name: &str, value: &str) -> Result<HeaderMap, Failure> {
    let (Ok(key), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
        let message = format!("the {name} header cannot hold a line break or another control character");
        return Err(Failure::new(Reason::BadRequest, message));
    };
    // Keeps it out of `Debug` output, whichever headers turn out to be credentials.
    value.set_sensitive(true);
    headers.insert(key, value);
    Ok(headers)
}

/// The innermost error, which says "connection refused" where the outer ones say "error sending request".
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

fn is_certificate_error(error: &(dyn Error + 'static)) -> bool {
    if let Some(error) = error.downcast_ref::<rustls::Error>() {
        return matches!(error, rustls::Error::InvalidCertificate(_));
    }
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => is_certificate_error(wrapped),
        None => error.source().is_some_and(is_certificate_error),
    }
}
