//! Servers that misbehave below HTTP, where wiremock cannot.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Accepts each request, then drops the connection. Gives its URL.
pub(crate) async fn resetting() -> String {
    serve(|mut socket| async move { socket.read_u8().await.map(drop) }).await
}

/// Answers each request with a body that never ends. Gives its URL.
pub(crate) async fn flooding() -> String {
    serve(|mut socket| async move {
        socket.read_u8().await?;
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n").await?;
        let spaces = vec![b' '; 1 << 20];
        loop {
            socket.write_all(&spaces).await?;
        }
    })
    .await
}

/// The status of a reply that [`relay`] does not pass on.
pub(crate) const CUT: u16 = 599;

/// Stands before a server, and drops the connection in place of a reply with the status [`CUT`]. Gives its URL.
pub(crate) async fn relay(server: String) -> String {
    serve(move |mut client| {
        let address = server.trim_start_matches("http://").to_owned();
        async move {
            let mut server = TcpStream::connect(address).await?;
            let ((mut requests, mut to_client), (mut replies, mut to_server)) = (client.split(), server.split());
            let pass_replies = async {
                let mut buffer = vec![0; 1 << 16];
                loop {
                    let length = replies.read(&mut buffer).await?;
                    if length == 0 || buffer.starts_with(format!("HTTP/1.1 {CUT}").as_bytes()) {
                        return Ok(());
                    }
                    to_client.write_all(&buffer[..length]).await?;
                }
            };
            tokio::select! {
                passed = pass_replies => passed,
                copied = tokio::io::copy(&mut requests, &mut to_server) => copied.map(drop),
            }
        }
    })
    .await
}

/// Hands each connection to `talk`, until the test ends.
pub(crate) async fn serve<F>(talk: impl Fn(TcpStream) -> F + Send + 'static) -> String
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
    let url = format!("http://{}", listener.local_addr().expect("it is bound"));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(talk(socket));
        }
    });
    url
}
