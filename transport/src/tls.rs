//! Accepting connections over TLS.

use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::serve::Listener;
use tokio::{net::TcpStream, task::JoinSet, time::timeout};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A listener that yields connections whose handshake has completed. Handshakes run concurrently,
/// so an unresponsive peer does not block the others.
pub struct TlsListener<L> {
    tcp_listener: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

/// Loads a PEM certificate chain and its private key.
pub fn create_acceptor(certificate_file: &Path, key_file: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate_file)
        .and_then(Iterator::collect)
        .context("read --tls-cert as PEM")?;
    let key = PrivateKeyDer::from_pem_file(key_file).context("read --tls-key as PEM")?;

    let provider = aws_lc_rs::default_provider();
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("use the certificate with its key")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl<L> TlsListener<L> {
    pub fn new(tcp_listener: L, acceptor: TlsAcceptor) -> Self {
        Self {
            tcp_listener,
            acceptor,
            handshakes: JoinSet::new(),
        }
    }

    fn start_handshake(&mut self, stream: TcpStream, peer_address: SocketAddr) {
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
        self.handshakes.spawn(async move {
            let tls_stream = handshake.await??;
            Ok((tls_stream, peer_address))
        });
    }
}

impl<L: Listener<Io = TcpStream, Addr = SocketAddr>> Listener for TlsListener<L> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer_address) = self.tcp_listener.accept() => {
                    self.start_handshake(stream, peer_address);
                }
                Some(result) = self.handshakes.join_next() => {
                    if let Ok(Ok(connection)) = result {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp_listener.local_addr()
    }
}
