//! Connections to the control plane.

use std::{io, time::Duration};

use anyhow::{Context, anyhow};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};

use crate::{
    net::{Address, DialTls, Stream, dial, tls::ClientTls},
    server::settings::XdsSettings,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Notices a proxy that no longer forwards. grpc-go hangs up on pings less than five minutes apart.
const PING_INTERVAL: Duration = Duration::from_secs(330);

pub struct XdsConnector {
    server: Address,
    tls: Option<(ClientTls, ServerName<'static>)>,
    endpoint: Endpoint,
}

impl XdsConnector {
    pub fn new(server: &Address, settings: &XdsSettings) -> anyhow::Result<Self> {
        let (host, port) = match server {
            Address::Tcp { host, port } => (host.as_str(), format!(":{port}")),
            Address::Unix(_) => ("localhost", String::new()),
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

    async fn connect(&self) -> anyhow::Result<Box<dyn Stream>> {
        let mut tls = None;
        if let Some((files, name)) = &self.tls {
            let mut config = files.config()?;
            config.alpn_protocols = vec![b"h2".to_vec()];
            tls = Some(DialTls { config, name: Some(name.clone()) });
        }
        dial(&self.server, tls).await.with_context(|| self.server.to_string())
    }
}
