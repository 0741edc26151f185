//! The Streamable HTTP transport: any number of clients, and one upstream server.

mod exchange;
mod session;
mod upstream;

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use actix_web::http::header::{HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::web::{self, Data, Payload};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use bytes::Bytes;
use reqwest::header::HeaderMap;

use self::exchange::Exchange;
use self::session::{ConnectionId, SESSION_HEADER, Session};
pub use self::upstream::Upstream;
use self::upstream::{problem, relayed};
use super::lines::{MAX_MESSAGE_BYTES, too_large};
use super::{Admission, Gate, Mode, TrackedRequest, message};
use crate::vendors::http::BaseUrl;

const MAX_CONNECTIONS: usize = 4096;
const SECONDS_TO_FINISH: u64 = 5;
/// A connection may be all that identifies a client, so it must last while an agent thinks.
const KEEP_ALIVE: Duration = Duration::from_secs(600);

struct Proxy {
    gate: Data<Gate>,
    upstream: Upstream,
    is_local: bool,
}

/// Serves until `stop` resolves.
pub async fn run(gate: Data<Gate>, listener: TcpListener, upstream: Upstream, stop: impl Future) -> io::Result<()> {
    let proxy = Data::new(Proxy { gate, upstream, is_local: listener.local_addr()?.ip().is_loopback() });
    let server = HttpServer::new(move || App::new().app_data(proxy.clone()).default_service(web::to(relay)))
        .workers(1)
        .max_connections(MAX_CONNECTIONS)
        .keep_alive(KEEP_ALIVE)
        .on_connect(|_, data| _ = data.insert(ConnectionId(session::random_id())))
        // A client that hangs up must be noticed at once.
        .h1_allow_half_closed(false)
        .tcp_nodelay(true)
        .shutdown_timeout(SECONDS_TO_FINISH)
        .disable_signals()
        .listen(listener)?
        .run();
    let handle = server.handle();
    tokio::spawn(server);
    stop.await;
    handle.stop(true).await;
    Ok(())
}

async fn relay(proxy: Data<Proxy>, request: HttpRequest, payload: Payload) -> HttpResponse {
    if proxy.is_local && !names_this_host(&request) {
        return problem(StatusCode::FORBIDDEN, "it listens on loopback, so it takes only loopback names in Host");
    }
    if request.path().starts_with("/.well-known/") {
        return problem(StatusCode::NOT_FOUND, "OAuth discovery is not relayed; give the client its token as a header");
    }
    let body = match payload.to_bytes_limited(MAX_MESSAGE_BYTES).await {
        Ok(Ok(body)) => body,
        Ok(Err(error)) => return problem(StatusCode::BAD_REQUEST, &format!("the body cannot be read: {error}")),
        Err(_) => return problem(StatusCode::PAYLOAD_TOO_LARGE, &too_large().to_string()),
    };
    let mut headers = upstream::headers_of(&request);
    session::strip_own(&request, &mut headers);
    if request.method() == Method::DELETE && session::has_issued_id(&request) {
        return HttpResponse::Ok().finish();
    }
    if request.method() != Method::POST {
        return pass(&proxy, &request, headers, body).await;
    }
    let is_encoded = headers.get("content-encoding").is_some_and(|encoding| encoding != "identity");
    if is_encoded && proxy.gate.settings.mode == Mode::Enforce {
        return problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a compressed request cannot be checked; send it as it is");
    }

    let session = Session::of(&request);
    let mut response = match proxy.gate.admit(&session.name, &body) {
        Admission::Pass | Admission::Cancellation => pass(&proxy, &request, headers, body).await,
        Admission::Initialize => return with_session_id(pass(&proxy, &request, headers, body).await),
        Admission::Reject(None, why) => problem(StatusCode::BAD_REQUEST, &why),
        Admission::Reject(Some(id), why) => {
            HttpResponse::Ok().content_type("application/json").body(message::protocol_error(Some(&id), &why))
        }
        Admission::Watch(tracked) => watch(proxy, *tracked, headers, session.cookie.is_some()).await,
    };
    if let Some(cookie) = &session.cookie {
        response.add_cookie(cookie).ok();
        // Without this hint, Node.js closes an idle connection after four seconds.
        set_header(&mut response, "keep-alive", &format!("timeout={}", KEEP_ALIVE.as_secs()));
    }
    response
}

async fn pass(proxy: &Proxy, request: &HttpRequest, headers: HeaderMap, body: Bytes) -> HttpResponse {
    match proxy.upstream.send(request.method().as_str(), headers, body).await {
        Ok(response) => relayed(&response).streaming(response.bytes_stream()),
        Err(error) => problem(StatusCode::BAD_GATEWAY, &error.to_string()),
    }
}

async fn watch(proxy: Data<Proxy>, tracked: TrackedRequest, headers: HeaderMap, by_connection: bool) -> HttpResponse {
    let (exchange, response) = Exchange::new(proxy.upstream.clone(), headers, tracked.client.clone(), by_connection);
    // In a task of its own, so that a client that hangs up cannot free resources that are still in use.
    actix_web::rt::spawn(async move {
        let lingering = proxy.gate.handle(tracked, &exchange).await;
        drop(exchange);
        if let Some(write) = lingering {
            write.hold().await;
        }
    });
    response.await
}

/// A client must return the id that its handshake gets, so the gate gives one where the server does not.
fn with_session_id(mut response: HttpResponse) -> HttpResponse {
    if response.status().is_success() && !response.headers().contains_key(SESSION_HEADER) {
        set_header(&mut response, SESSION_HEADER, &session::issue_id());
    }
    response
}

fn set_header(response: &mut HttpResponse, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        response.headers_mut().insert(HeaderName::from_static(name), value);
    }
}

/// The upstream sees its own name in `Host`, so it can no longer tell when a web page has rebound one to loopback.
fn names_this_host(request: &HttpRequest) -> bool {
    let host = request.headers().get("host").and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    format!("http://{host}").parse::<BaseUrl>().is_ok_and(|url| url.is_loopback())
}
