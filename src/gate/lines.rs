//! Reading a line at a time, within the limit for a message.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub(super) const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub(super) fn too_large() -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("a message is over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20),
    )
}

/// Adds a line, with its end, to `message`. Returns its length, which is 0 at the end of the input.
pub(super) async fn append_line(from: &mut (impl AsyncBufRead + Unpin), message: &mut Vec<u8>) -> io::Result<usize> {
    let room = (MAX_MESSAGE_BYTES + 1).saturating_sub(message.len());
    let length = from.take(room as u64).read_until(b'\n', message).await?;
    if message.len() > MAX_MESSAGE_BYTES { Err(too_large()) } else { Ok(length) }
}

/// The next line, or `None` at the end of the input. One that is too large is skipped, with an error.
pub(super) async fn next_line(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    match append_line(from, &mut line).await {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            while line.last().is_some_and(|last| *last != b'\n') {
                line.clear();
                from.take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await?;
            }
            Err(error)
        }
        length => Ok((length? > 0).then_some(line)),
    }
}
