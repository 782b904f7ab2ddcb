//! Serving gRPC and plain HTTP on one port.

use std::{fmt::Debug, io, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    http::StatusCode,
    serve::{Listener, ListenerExt},
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{
    guard::RequestPolicy,
    observe::LogFormat,
    stack,
    tls::{self, TlsListener},
};
pub use crate::{
    reflection::add_reflection,
    signal::{TerminationToken, listen_for_termination},
};

/// How long open streams, which never end by themselves, may delay a shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

/// The command-line options that both servers take.
#[derive(clap::Args)]
#[group(id = "serving")]
#[command(next_help_heading = "Serving")]
pub struct Options {
    /// A host name, beyond localhost, by which clients may call
    #[arg(
        long,
        value_name = "NAME",
        env = "DSH_EVAL_ALLOW_HOST",
        value_delimiter = ','
    )]
    allow_host: Vec<String>,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, so that tokens cross the network in plain text
    #[arg(long)]
    allow_plaintext: bool,
    /// How to log
    #[arg(long, env = "DSH_EVAL_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Only check the health of the server at this URL, and exit with 0 or 1
    #[arg(long, value_name = "URL")]
    pub check_health: Option<String>,
}

/// A socket that is bound but not yet served.
pub struct BoundListener {
    /// The server's URL, with the actual port.
    pub url: String,
    listener: TcpListener,
    tls_acceptor: Option<TlsAcceptor>,
    allowed_hosts: Vec<String>,
}

/// Binds `address`. Beyond loopback, `options` must enable TLS or allow plaintext.
pub async fn bind_listener(address: SocketAddr, options: Options) -> Result<BoundListener> {
    let tls_acceptor = match (&options.tls_cert, &options.tls_key) {
        (Some(certificate), Some(key)) => Some(tls::create_acceptor(certificate, key)?),
        _ => None,
    };
    ensure!(
        address.ip().is_loopback() || tls_acceptor.is_some() || options.allow_plaintext,
        "{address} is beyond loopback, where tokens would travel in plain text: \
         give --tls-cert and --tls-key, or --allow-plaintext"
    );

    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("listen on {address} (choose another address with --listen)"))?;
    let scheme = match tls_acceptor {
        Some(_) => "https",
        None => "http",
    };
    Ok(BoundListener {
        url: format!("{scheme}://{}", listener.local_addr()?),
        listener,
        tls_acceptor,
        allowed_hosts: options.allow_host,
    })
}

/// Serves `routes` behind the middleware stack until `shutdown` is cancelled.
///
/// The first line on stdout gives the URL, for callers that asked for port 0.
pub async fn serve_routes(
    bound: BoundListener,
    routes: Router,
    policy: impl RequestPolicy,
    shutdown: CancellationToken,
) -> Result<()> {
    println!("listening on {}", bound.url);

    // A gRPC client reads 404 as UNIMPLEMENTED, so one fallback suits both kinds of client.
    let routes = routes.reset_fallback().fallback(StatusCode::NOT_FOUND);
    let router = stack::apply_middleware(routes, policy, bound.allowed_hosts);

    let tcp_listener = bound.listener.tap_io(|stream| {
        let _ = stream.set_nodelay(true);
    });
    let result = match bound.tls_acceptor {
        Some(acceptor) => {
            let tls_listener = TlsListener::new(tcp_listener, acceptor);
            accept_connections(tls_listener, router, shutdown).await
        }
        None => accept_connections(tcp_listener, router, shutdown).await,
    };
    result.context("serve")
}

async fn accept_connections(
    listener: impl Listener<Addr: Debug>,
    router: Router,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let server = axum::serve(listener, router.into_make_service())
        .with_graceful_shutdown(shutdown.clone().cancelled_owned());
    let drain_deadline = async {
        shutdown.cancelled().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };

    tokio::select! {
        result = server => result,
        () = drain_deadline => Ok(()),
    }
}
