//! A port's certificates, kept in step with their files.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;
use rustls::{ServerConfig, server::WebPkiClientVerifier};
use tokio::{task::spawn_blocking, time::sleep};
use tokio_rustls::TlsAcceptor;
use tracing::{error, info};

use super::{client_name::NamedClients, own_chain, private_key, provider, trusted::Trusted};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Contents are compared, since file events miss the symlink swap by which a Secret is updated.
type Contents = [Option<Vec<u8>>; 3];

/// What a port shows to its clients, and asks of them.
pub struct ServerTlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
    pub client_name: Option<String>,
    /// For ALPN.
    pub protocols: &'static [&'static str],
}

pub struct ServerTls {
    files: ServerTlsFiles,
    at_start: Contents,
    config: ArcSwap<ServerConfig>,
}

impl ServerTls {
    pub fn load(files: ServerTlsFiles) -> anyhow::Result<Arc<Self>> {
        let at_start = files.contents();
        let config = ArcSwap::from_pointee(files.config()?);
        Ok(Arc::new(Self { files, at_start, config }))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.config.load_full().into()
    }

    /// Gives new connections the new files. Those that are open are left alone.
    pub async fn watch(self: Arc<Self>) {
        let mut handled = self.at_start.clone();
        loop {
            sleep(POLL_INTERVAL).await;
            let this = self.clone();
            let Ok(seen) = spawn_blocking(move || this.reload_unless(&handled)).await else { return };
            handled = seen;
        }
    }

    fn reload_unless(&self, handled: &Contents) -> Contents {
        let seen = self.files.contents();
        if seen != *handled {
            match self.files.config() {
                Ok(config) => {
                    self.config.store(config.into());
                    info!("certificates reloaded");
                }
                Err(cause) => error!(error = format!("{cause:#}"), "certificates not reloaded"),
            }
        }
        seen
    }
}

impl ServerTlsFiles {
    fn contents(&self) -> Contents {
        [Some(&self.cert), Some(&self.key), self.client_ca.as_ref()].map(|path| fs::read(path?).ok())
    }

    fn config(&self) -> anyhow::Result<ServerConfig> {
        let clients = match &self.client_ca {
            Some(ca) => {
                let trusted = Trusted::in_file(ca)?;
                let chain =
                    WebPkiClientVerifier::builder_with_provider(trusted.roots.clone().into(), provider());
                Arc::new(NamedClients { trusted, chain: chain.build()?, name: self.client_name.clone() })
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let Self { cert, key, .. } = self;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(own_chain(cert)?, private_key(key)?)
            .with_context(|| format!("cannot serve {} with the key {}", cert.display(), key.display()))?;
        config.alpn_protocols = self.protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(config)
    }
}
