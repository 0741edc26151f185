//! The whole running service: what `serve`, `demo` and the tests all start.

use std::io;
use std::net::{SocketAddr, TcpListener};

use actix_web::dev::ServerHandle;
use actix_web::middleware::from_fn;
use actix_web::web::Data;
use actix_web::{App, HttpServer};

use super::session::{PassPurpose, SessionSigner};
use super::{Manifests, SpanLinks, State, routes, safety_headers, unread_body};
use crate::service::config::{Config, Permission};
use crate::service::jobs::{Pipeline, SetupError, Workers};
use crate::service::store::{self, Database, Store};
use crate::service::traces::Receiver;
use crate::telemetry::clock::Clock;

/// Handlers do little but wait for the database, so more threads would only cost memory.
const HTTP_THREADS: usize = 2;
/// Far more than senders need, so that clients that stall do not use them up before they time out.
const CONNECTIONS_PER_THREAD: usize = 4096;
/// Twice the connections, which leaves room for the database and the vendors. Many systems start a process at 1,024.
const OPEN_FILES: u64 = (2 * HTTP_THREADS * CONNECTIONS_PER_THREAD) as u64;
const SECONDS_TO_FINISH_REQUESTS: u64 = 5;

/// Why the service could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {error}; stop what is using it, or give another address with --listen")]
    Listen { address: String, error: io::Error },
    #[error("cannot open {database}: {error}. {}", database.fix())]
    Database { database: Database, error: store::Error },
    #[error(transparent)]
    Pipeline(#[from] SetupError),
}

/// The HTTP server and the workers, on one database.
pub struct Service {
    address: SocketAddr,
    state: Data<State>,
    server: ServerHandle,
    workers: Workers,
}

impl Service {
    /// Listens on the socket that `bind` gives for the configured address, and takes up any work that an earlier run left.
    pub async fn start(
        bind: impl FnOnce(&str) -> io::Result<TcpListener>,
        config: Config,
        clock: Clock,
    ) -> Result<Self, StartError> {
        let pipeline = Pipeline::new(&config, clock.clone())?;
        let (span_links, public_url) =
            (SpanLinks::new(&config), config.public_url.as_ref().and_then(|url| url.join(&[])));
        let manifests = Manifests::new(&config).map_err(SetupError::from)?;
        let agent_names = config.services.iter().map(|(name, it)| (name.clone(), it.names.clone())).collect();
        let takes_spans = config.keep().is_some();
        let Config { listen, database, webhooks, access, sinks, redaction, investigation, .. } = config;

        if let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES) {
            tracing::warn!(%error, "the limit on open files could not be raised");
        }
        let cannot_listen = |error| StartError::Listen { address: listen.clone(), error };
        let listener = bind(&listen).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let cannot_open = |error| StartError::Database { database: database.clone(), error };
        let store = Store::open(&database, clock.clone()).await.map_err(cannot_open)?;
        let redactor = redaction.redactor(store.redaction_key()).await.map_err(cannot_open)?;
        if redaction.key.is_some() {
            store.delete_stored_redaction_key().await.map_err(cannot_open)?;
        }
        let store = store.redacting(redactor);
        store.limit_queue(investigation.max_queued.get());

        let (sink_names, metrics) = (sinks.into_keys().collect(), pipeline.metrics.clone());
        let signer = SessionSigner::new(&store.session_key().await.map_err(cannot_open)?);
        let state = Data::new(State {
            store: store.clone(),
            receiver: takes_spans.then(|| Receiver::new(store.clone(), clock.clone()).into()),
            clock,
            webhooks,
            access,
            agent_names,
            sink_names,
            metrics,
            signer,
            public_url,
            span_links,
            manifests,
        });
        let shared = state.clone();
        let server = HttpServer::new(move || {
            let app = App::new().app_data(shared.clone()).configure(routes);
            app.wrap(safety_headers()).wrap(from_fn(unread_body::close_connection))
        })
        .workers(HTTP_THREADS)
        .max_connections(CONNECTIONS_PER_THREAD)
        .shutdown_timeout(SECONDS_TO_FINISH_REQUESTS)
        .disable_signals()
        .listen(listener)
        .map_err(cannot_listen)?
        .run();

        let service = Self { address, server: server.handle(), workers: pipeline.start(&store), state };
        tokio::spawn(server);
        Ok(service)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn store(&self) -> &Store {
        &self.state.store
    }

    /// A link that signs its holder in with the first token that may read, and leads on to `page`.
    pub fn sign_in_link(&self, name: &str, page: &str) -> Option<String> {
        let State { access, signer, clock, .. } = &**self.state;
        let reader = access.as_ref()?.credentials().find(|it| it.scopes.contains(&Permission::Read))?;
        let pass = signer.issue(PassPurpose::Link, reader, name, clock.now());
        Some(format!("http://{}/sign-in?next={page}&pass={pass}", self.address))
    }

    /// Takes no new requests or jobs, and lets those in hand finish.
    pub async fn stop(self) {
        tokio::join!(self.server.stop(true), self.workers.drain());
        self.store().close().await;
    }
}
