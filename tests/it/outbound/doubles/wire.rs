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
