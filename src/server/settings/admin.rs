//! The admin port's tokens and certificates, for the service and for its subcommands.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use super::{Credential, values};
use crate::net::tls::{ServerTls, ServerTlsFiles};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Admin API")]
pub struct AdminSettings {
    /// The admin API's bearer token; without any token, the API is on only if --admin is a loopback address
    #[arg(long, env = "RATELIMITD_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    admin_token: Option<String>,

    /// Like --admin-token, from a file, which wins over it
    #[arg(long, env = "RATELIMITD_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

impl AdminSettings {
    pub fn token(&self) -> anyhow::Result<Option<Credential>> {
        Credential::token("--admin-token", self.admin_token.as_deref(), self.admin_token_file.as_deref())
    }
}

/// What only the service reads.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Admin API")]
pub struct AdminPortSettings {
    /// More tokens, one on each line: a name, read or write, and the token
    #[arg(long, env = "RATELIMITD_ADMIN_NAMED_TOKENS_FILE", value_name = "FILE")]
    admin_named_tokens_file: Option<PathBuf>,

    /// Serve the admin port over TLS, with this PEM certificate chain
    #[arg(long, env = "RATELIMITD_ADMIN_TLS_CERT", value_name = "FILE", requires = "admin_tls_key")]
    pub admin_tls_cert: Option<PathBuf>,

    /// The PEM private key of --admin-tls-cert
    #[arg(long, env = "RATELIMITD_ADMIN_TLS_KEY", value_name = "FILE", requires = "admin_tls_cert")]
    pub admin_tls_key: Option<PathBuf>,
}

impl AdminPortSettings {
    /// The admin port's certificates, if it is to speak TLS.
    pub fn tls(&self) -> anyhow::Result<Option<Arc<ServerTls>>> {
        let files = self.admin_tls_cert.clone().zip(self.admin_tls_key.clone());
        let Some((cert, key)) = files else { return Ok(None) };
        let protocols = &["h2", "http/1.1"];
        ServerTls::load(ServerTlsFiles { cert, key, client_ca: None, client_name: None, protocols }).map(Some)
    }

    pub fn named_tokens(&self) -> anyhow::Result<Option<Credential>> {
        Credential::named_tokens("--admin-named-tokens", self.admin_named_tokens_file.as_deref())
    }
}

/// How a subcommand reaches a running service.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Admin API")]
pub struct AdminTarget {
    /// The admin port of the running service: HOST:PORT, or https://HOST:PORT
    #[arg(long, env = "RATELIMITD_ADMIN", value_name = "ADDR", default_value = "127.0.0.1:6070", value_parser = reachable)]
    admin: AdminAddress,

    /// Connect over TLS, and check the port against these PEM authorities [default: the system's]
    #[arg(long, env = "RATELIMITD_ADMIN_TLS_CA", value_name = "FILE")]
    pub admin_tls_ca: Option<PathBuf>,

    #[command(flatten)]
    pub access: AdminSettings,
}

#[derive(Clone)]
struct AdminAddress {
    is_https: bool,
    /// As it was given, since a certificate is checked against the name.
    authority: String,
    resolved: SocketAddr,
}

impl AdminTarget {
    /// Without a path.
    pub fn url(&self) -> String {
        let AdminAddress { is_https, authority, resolved } = &self.admin;
        if *is_https || self.admin_tls_ca.is_some() {
            format!("https://{authority}")
        } else {
            format!("http://{resolved}")
        }
    }
}

/// Also takes the status page's URL, and the service's own `--admin`, which may name every interface.
fn reachable(text: &str) -> Result<AdminAddress, &'static str> {
    let is_https = text.starts_with("https://");
    let mut authority =
        text.trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/').to_owned();
    if is_https && !authority.contains(':') {
        authority += ":443";
    }
    let mut resolved = values::address(&authority)?;
    if resolved.ip().is_unspecified() {
        resolved.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
        authority = resolved.to_string();
    }
    Ok(AdminAddress { is_https, authority, resolved })
}
