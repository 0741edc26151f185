//! Private certificate authorities and proxies, over real sockets.

use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use super::doubles::recorded::SKU42_GENAI;
use super::doubles::tempo::Tempo;
use super::doubles::{Double, wire};
use super::scene::settings;
use crate::setup::support::{Folder, made_recent};
use crate::telemetry::clock::Clock;
use crate::vendors::http::{Client, Failure, Reason};

/// An HTTPS server that says "hello".
async fn private_server() -> Result<(String, NamedTempFile), Box<dyn std::error::Error>> {
    let greeter = wire::serve(|socket| async {
        let mut stream = BufReader::new(socket);
        read_head(&mut stream).await?;
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello").await
    });
    behind_tls(&greeter.await).await
}

/// Puts HTTPS in front of `server`. Gives the new URL, and the file of the authority that vouches for it.
async fn behind_tls(server: &str) -> Result<(String, NamedTempFile), Box<dyn std::error::Error>> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;

    let (chain, key) = (vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()));
    let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let tls = TlsAcceptor::from(Arc::new(
        tls.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key.into())?,
    ));
    let target = server.replace("http://", "");
    let url = wire::serve(move |socket| {
        let (handshake, target) = (tls.accept(socket), target.clone());
        async move { copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(target).await?).await.map(drop) }
    });
    let file = NamedTempFile::new()?;
    fs::write(&file, authority.pem())?;
    Ok((url.await.replace("http:", "https:"), file))
}

/// A proxy that tunnels to `server` alone. Gives its address, and the requests that it gets.
async fn proxy_to(server: &str) -> (String, mpsc::UnboundedReceiver<String>) {
    let (target, (log, requests)) = (server.replace("https://", ""), mpsc::unbounded_channel());
    let url = wire::serve(move |socket| {
        let (target, log) = (target.clone(), log.clone());
        async move {
            let mut client = BufReader::new(socket);
            log.send(read_head(&mut client).await?).ok();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await.map(drop)
        }
    });
    (url.await.replace("http://", ""), requests)
}

async fn read_head(stream: &mut (impl AsyncBufReadExt + Unpin)) -> std::io::Result<String> {
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    Ok(head)
}

async fn greeting(url: &str, http: &str) -> Result<Vec<u8>, Failure> {
    let client = Client::with_settings(Clock::system(), &settings(http))?;
    Ok(client.api("Acme", &url.parse().expect("a valid URL")).get(&[]).send().await?.body)
}

fn trusting(authority: &NamedTempFile) -> String {
    format!("ca_files = ['{}']\n", authority.path().display())
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_listed() {
    let ((url, authority), (_, other)) = (private_server().await.unwrap(), private_server().await.unwrap());
    assert_eq!(greeting(&url, &trusting(&authority)).await.unwrap(), b"hello");
    for http in [String::new(), trusting(&other)] {
        let failure = greeting(&url, &http).await.unwrap_err();
        assert!(failure.reason == Reason::Unreachable && failure.message.contains("http.ca_files"), "{failure}");
    }
}

#[tokio::test]
async fn a_proxy_carries_what_is_not_exempt() {
    let (url, authority) = private_server().await.unwrap();
    let (proxy, mut requests) = proxy_to(&url).await;
    let http = trusting(&authority) + &format!("proxy = 'http://me:s3cret@{proxy}'\n");

    assert_eq!(greeting(&url, &http).await.unwrap(), b"hello");
    assert!(requests.is_empty(), "loopback is exempt by default");

    assert_eq!(greeting(&url, &(http + "no_proxy = []")).await.unwrap(), b"hello");
    let request = requests.try_recv().unwrap();
    assert!(request.starts_with("CONNECT 127.0.0.1:") && request.contains("Basic bWU6czNjcmV0"), "{request}");
}

// The commands block their thread, and the servers must go on meanwhile.
#[tokio::test(flavor = "multi_thread")]
async fn the_commands_reach_a_private_store_through_a_proxy() {
    let mut story = SKU42_GENAI;
    story.json = made_recent(story.json).leak();
    let tempo = Double::start(Tempo::holding(story)).await;
    let (url, authority) = behind_tls(&tempo.url()).await.unwrap();
    let (proxy, mut requests) = proxy_to(&url).await;
    let source = format!("[sources.traces]\n{}\nsearch_lag = '0s'\n", tempo.settings().replace(&tempo.url(), &url));
    let http = format!("[http]\nca_files = ['authority.pem']\nproxy = 'http://{proxy}'\nno_proxy = []\n");
    let folder = Folder::new().with("authority.pem", &fs::read_to_string(&authority).unwrap());
    let folder = folder.with("bare.toml", &source).with("racemark.toml", &(source + &http));

    let refused = folder.run("doctor --config bare.toml", &[]);
    assert!(refused.code == 1 && refused.stdout.contains("http.ca_files"), "{}{}", refused.stdout, refused.stderr);
    assert!(requests.is_empty() && tempo.requests().is_empty());

    let investigate = format!("investigate --trace-id {}", story.overwriter);
    for (command, proof) in [("doctor", "4 with arguments"), (&investigate, "lost update")] {
        let run = folder.run(&format!("{command} --config racemark.toml"), &[]);
        assert!(run.code == 0 && run.stdout.contains(proof), "{}{}", run.stdout, run.stderr);
        assert!(std::iter::from_fn(|| requests.try_recv().ok()).count() > 0, "{command} went round the proxy");
    }
}

#[tokio::test]
async fn bad_settings_name_their_key_and_no_password() {
    let not_pem = NamedTempFile::new().unwrap();
    for (http, fault) in [
        (trusting(&not_pem), "holds no PEM certificate"),
        ("ca_files = ['missing.pem']".into(), "http.ca_files: missing.pem cannot be read"),
        ("proxy = 'me:s3cret@127.0.0.1:3128'".into(), "http.proxy: expected a URL"),
    ] {
        let message = Client::with_settings(Clock::system(), &settings(&http)).unwrap_err().message;
        assert!(message.contains(fault) && !message.contains("s3cret"), "{message}");
    }
}
