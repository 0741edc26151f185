//! The stdio transport: one client on our own pipes, and one server as our child.

mod pipes;
mod server;

use std::io;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use self::pipes::{Client, Outbox};
use self::server::Server;
use super::lines::next_line;
use super::{Admission, Gate, message};
use crate::analysis::trace::Name;

/// How long a server has to exit once its input has ended, and the client to take the last messages.
const GRACE: Duration = Duration::from_secs(2);
const BUFFER_BYTES: usize = 64 << 10;

pub fn start(command: &mut Command) -> io::Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()
}

/// Relays until either side ends, or `stop` resolves. Returns how the server exited, unless it had to be killed.
///
/// It must run in a [`tokio::task::LocalSet`].
pub async fn run(gate: Rc<Gate>, session: Name, mut child: Child, stop: impl Future) -> io::Result<Option<ExitStatus>> {
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (input, output) = pipes.ok_or_else(|| io::Error::other("the server has no pipes"))?;
    let client = Client::new();
    let server = Rc::new(Server::new(Outbox::new(input), client.clone()));
    let mut listening = spawn_local(server.clone().listen(BufReader::with_capacity(BUFFER_BYTES, output)));

    let calls = TaskTracker::new();
    calls.close();
    let relay = async {
        relay(&gate, &session, pipes::stdin(), &server, &client, &calls).await;
        // Calls may still be queued here, where the server cannot see them.
        timeout(gate.settings.timeout, calls.wait()).await.ok();
    };
    tokio::select! {
        () = relay => {}
        _ = stop => {}
        _ = &mut listening => {}
        // A child of the server's may keep its output open.
        _ = child.wait() => {}
    }

    server.close().await;
    let status = timeout(GRACE, child.wait()).await.ok().transpose()?;
    if status.is_none() {
        child.kill().await?;
    }
    if !listening.is_finished() {
        timeout(GRACE, &mut listening).await.ok();
    }
    server.hang_up("the server exited");
    timeout(GRACE, calls.wait()).await.ok();
    Ok(status)
}

async fn relay(
    gate: &Rc<Gate>,
    session: &Name,
    input: impl AsyncRead + Unpin,
    server: &Rc<Server>,
    client: &Client,
    calls: &TaskTracker,
) {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    loop {
        let line = match next_line(&mut input).await {
            Ok(Some(line)) => Bytes::from(line),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                client.send(message::protocol_error(None, &error.to_string())).await;
                continue;
            }
            Ok(None) | Err(_) => return,
        };
        match gate.admit(session, &line) {
            Admission::Pass | Admission::Initialize => server.pass(line).await,
            Admission::Cancellation => {
                server.pass(line).await;
                tokio::task::yield_now().await;
            }
            Admission::Reject(id, why) => client.send(message::protocol_error(id.as_ref(), &why)).await,
            Admission::Watch(tracked) => {
                let (gate, server) = (gate.clone(), server.clone());
                let mut call = Box::pin(async move {
                    if let Some(write) = gate.handle(*tracked, &*server).await {
                        spawn_local(write.hold());
                    }
                });
                // It starts here, so that one that need not wait keeps its place among the other messages.
                if futures_util::poll!(&mut call).is_pending() {
                    calls.spawn_local(call);
                }
            }
        }
    }
}
