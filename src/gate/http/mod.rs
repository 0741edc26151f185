//! The Streamable HTTP transport: any number of clients, and one upstream server.

mod exchange;
mod upstream;

use std::io;
use std::net::TcpListener;

use actix_web::http::{Method, StatusCode};
use actix_web::web::{self, Data, Payload};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use sha2::{Digest, Sha256};

use self::exchange::Exchange;
pub use self::upstream::Upstream;
use self::upstream::{problem, relayed};
use super::lines::{MAX_MESSAGE_BYTES, too_large};
use super::{Admission, Gate};
use crate::http::BaseUrl;
use crate::trace::Name;

const MAX_CONNECTIONS: usize = 4096;
const SECONDS_TO_FINISH: u64 = 5;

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
        // Hanging up is how a client cancels a request.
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
    let (is_post, headers) = (request.method() == Method::POST, upstream::headers_of(&request));
    match if is_post { proxy.gate.admit(&session(&request), &body) } else { Admission::Pass } {
        Admission::Answer(answer) => HttpResponse::Ok().content_type("application/json").body(answer),
        Admission::Pass => match proxy.upstream.send(request.method().as_str(), headers, body).await {
            Ok(response) => relayed(&response).streaming(response.bytes_stream()),
            Err(error) => problem(StatusCode::BAD_GATEWAY, &error.to_string()),
        },
        Admission::Watch(tracked) => {
            let (exchange, response) = Exchange::new(proxy.upstream.clone(), headers, tracked.cancelled.clone());
            // In a task of its own, so that a client that hangs up cannot free resources that are still in use.
            actix_web::rt::spawn(async move {
                let delivery = proxy.gate.handle(*tracked, &exchange).await;
                exchange.end(delivery).await;
            });
            response.await
        }
    }
}

/// The upstream sees its own name in `Host`, so it can no longer tell when a web page has rebound one to loopback.
fn names_this_host(request: &HttpRequest) -> bool {
    let host = request.headers().get("host").and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    format!("http://{host}").parse::<BaseUrl>().is_ok_and(|url| url.is_loopback())
}

/// Whose reads count for this request. It is a hash, since a session id or a token is a credential.
fn session(request: &HttpRequest) -> Name {
    let header = |name: &str| request.headers().get(name).map_or(&[][..], |value| value.as_bytes());
    let mut query = url::form_urlencoded::parse(request.query_string().as_bytes());
    let named = query.find(|(key, _)| key == "session").map(|(_, name)| name).unwrap_or_default();
    let peer = request.peer_addr().map(|address| address.ip().to_string()).unwrap_or_default();
    let parts = match (header("mcp-session-id"), named.as_bytes()) {
        ([], []) => vec![header("authorization"), header("user-agent"), peer.as_bytes()],
        (id, named) => vec![id, named],
    };
    let digest = parts.iter().fold(Sha256::new(), |digest, part| digest.chain_update(part).chain_update([0]));
    hex::encode(&digest.finalize()[..16]).into()
}
