//! Connections to the control plane.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{
    net::tls::ClientTls,
    server::{
        settings::{XdsServer, XdsSettings},
        transport::Io,
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Notices a host that has vanished.
const TCP_KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));

/// Notices a proxy that no longer forwards. grpc-go hangs up on pings less than five minutes apart.
const PING_INTERVAL: Duration = Duration::from_secs(330);

pub struct XdsConnector {
    server: XdsServer,
    tls: Option<(ClientTls, ServerName<'static>)>,
    endpoint: Endpoint,
}

impl XdsConnector {
    pub fn new(server: &XdsServer, settings: &XdsSettings) -> anyhow::Result<Self> {
        let (host, port) = match server {
            XdsServer::Tcp { host, port } => (host.as_str(), format!(":{port}")),
            XdsServer::Unix(_) => ("localhost", String::new()),
        };
        let name = settings.xds_tls_name.as_deref().unwrap_or(host);
        let files = ClientTls {
            ca: settings.xds_tls_ca.clone(),
            cert: settings.xds_tls_cert.clone(),
            key: settings.xds_tls_key.clone(),
            ..ClientTls::default()
        };
        let has_files = [&files.ca, &files.cert, &files.key].iter().any(|file| file.is_some());
        let tls = if settings.xds_tls || has_files || settings.xds_tls_name.is_some() {
            files.config()?;
            let name =
                ServerName::try_from(name).with_context(|| format!("{name:?} is not a host's name"))?;
            Some((files, name.to_owned()))
        } else {
            None
        };
        let authority = if name.contains(':') { format!("[{name}]{port}") } else { format!("{name}{port}") };
        let scheme = if tls.is_some() { "https" } else { "http" };
        // Given `https` for its own address, tonic would add a second layer of TLS.
        let endpoint = Endpoint::from_shared(format!("http://{authority}"))?
            .origin(format!("{scheme}://{authority}").parse()?)
            .http2_keep_alive_interval(PING_INTERVAL);
        Ok(Self { server: server.clone(), tls, endpoint })
    }

    /// A channel of one connection, which is not made again when it breaks.
    pub async fn channel(&self) -> anyhow::Result<Channel> {
        let stream =
            timeout(CONNECT_TIMEOUT, self.connect()).await.map_err(|_| anyhow!("it does not answer"))?;
        let mut stream = Some(TokioIo::new(stream?));
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::ConnectionAborted)))
        });
        Ok(self.endpoint.connect_with_connector(once).await?)
    }

    async fn connect(&self) -> anyhow::Result<Io> {
        let stream: Io = match &self.server {
            XdsServer::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await;
                let stream = stream.with_context(|| format!("cannot reach {host}:{port}"))?;
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_tcp_keepalive(&TCP_KEEPALIVE)?;
                Box::new(stream)
            }
            XdsServer::Unix(path) => Box::new(
                UnixStream::connect(path)
                    .await
                    .with_context(|| format!("cannot reach {}", path.display()))?,
            ),
        };
        let Some((files, name)) = &self.tls else { return Ok(stream) };
        let mut config = files.config()?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        let handshake = TlsConnector::from(Arc::new(config)).connect(name.clone(), stream);
        Ok(Box::new(handshake.await.context("the TLS handshake failed")?))
    }
}
