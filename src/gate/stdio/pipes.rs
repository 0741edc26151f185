//! Our own standard input and output, and writing whole lines to a pipe.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::spawn_local;

/// How much may be waiting for a server that is not reading. Each message counts as at least [`SMALLEST_SHARE`].
const BACKLOG_BYTES: usize = 256 << 20;
const SMALLEST_SHARE: usize = 1024;

/// Writes each message as a line, in order. No sender waits, so a reader that has stalled holds up nothing else.
pub(super) struct Outbox {
    messages: mpsc::UnboundedSender<Option<(Bytes, OwnedSemaphorePermit)>>,
    capacity: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
#[error("the server has stopped reading, and {} MiB are waiting for it", BACKLOG_BYTES >> 20)]
pub(super) struct OutboxFull;

impl Outbox {
    pub fn new(mut pipe: impl AsyncWrite + Unpin + 'static) -> Self {
        let (messages, mut queue) = mpsc::unbounded_channel::<Option<(Bytes, OwnedSemaphorePermit)>>();
        spawn_local(async move {
            while let Some(Some((message, _capacity))) = queue.recv().await {
                write_line(&mut pipe, message).await?;
            }
            io::Result::Ok(())
        });
        Self { messages, capacity: Arc::new(Semaphore::new(BACKLOG_BYTES)) }
    }

    /// A reader that has gone is noticed where its own output ends.
    pub fn send(&self, message: Bytes) -> Result<(), OutboxFull> {
        let share = u32::try_from(message.len().max(SMALLEST_SHARE)).map_err(|_| OutboxFull)?;
        let capacity = self.capacity.clone().try_acquire_many_owned(share).map_err(|_| OutboxFull)?;
        self.messages.send(Some((message, capacity))).ok();
        Ok(())
    }

    /// Closes the pipe, after all that has been sent.
    pub async fn close(&self) {
        self.messages.send(None).ok();
        self.messages.closed().await;
    }
}

/// Our standard output. A line is written by its sender, which goes on before any other task runs.
#[derive(Clone)]
pub(super) struct Client(Rc<Mutex<Box<dyn AsyncWrite + Unpin>>>);

impl Client {
    pub fn new() -> Self {
        Self(Rc::new(stdout().into()))
    }

    pub async fn send(&self, message: Bytes) {
        write_line(&mut *self.0.lock().await, message).await.ok();
    }
}

async fn write_line(pipe: &mut (impl AsyncWrite + Unpin), message: Bytes) -> io::Result<()> {
    let end: &[u8] = if message.ends_with(b"\n") { b"" } else { b"\n" };
    pipe.write_all_buf(&mut message.chain(end)).await?;
    pipe.flush().await
}

// Tokio's own standard streams go through other threads, which would double the time that the gate adds to a call.

pub(super) fn stdin() -> Box<dyn AsyncRead + Unpin> {
    #[cfg(unix)]
    if let Some(pipe) = unix::polled(io::stdin(), tokio::net::unix::pipe::Receiver::from_file_unchecked) {
        return Box::new(pipe);
    }
    Box::new(tokio::io::stdin())
}

fn stdout() -> Box<dyn AsyncWrite + Unpin> {
    #[cfg(unix)]
    if let Some(pipe) = unix::polled(io::stdout(), tokio::net::unix::pipe::Sender::from_file_unchecked) {
        return Box::new(pipe);
    }
    Box::new(tokio::io::stdout())
}

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    use std::os::unix::net::UnixStream;

    /// `None` unless the stream is a pipe or a socket that the log does not share: the log needs blocking writes.
    pub fn polled<T>(stream: impl AsFd, register: fn(File) -> io::Result<T>) -> Option<T> {
        let copy = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().ok().map(File::from);
        let file = copy(&stream)?;
        let (own, log) = (file.metadata().ok()?, copy(&io::stderr())?.metadata().ok()?);
        if !(own.file_type().is_fifo() || own.file_type().is_socket()) || own.ino() == log.ino() {
            return None;
        }
        // The standard library sets this flag only through a socket's type, but a pipe has it too.
        let stream = UnixStream::from(OwnedFd::from(file));
        stream.set_nonblocking(true).ok()?;
        register(File::from(OwnedFd::from(stream))).ok()
    }
}
