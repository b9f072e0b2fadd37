//! Who may call us.

use std::{path::PathBuf, sync::Arc};

use super::Credential;
use crate::net::tls::{ServerTls, ServerTlsFiles};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct GuardSettings {
    /// Serve gRPC over TLS, with this PEM certificate chain
    #[arg(long, env = "RATELIMITD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The PEM private key of --tls-cert
    #[arg(long, env = "RATELIMITD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Require gRPC clients to show a certificate from one of these PEM authorities
    #[arg(long, env = "RATELIMITD_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,

    /// Require a client's certificate to be valid for this DNS name, IP address or URI
    #[arg(long, env = "RATELIMITD_TLS_CLIENT_SAN", value_name = "NAME", requires = "tls_client_ca")]
    pub tls_client_san: Option<String>,

    /// Whether to serve /json
    #[arg(long, env = "RATELIMITD_JSON", value_name = "WHEN", default_value = "auto", ignore_case = true)]
    pub json: JsonMode,

    /// Require this bearer token on /json
    #[arg(long, env = "RATELIMITD_JSON_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub json_token: Option<String>,

    /// Like --json-token, from a file
    #[arg(long, env = "RATELIMITD_JSON_TOKEN_FILE", value_name = "FILE", conflicts_with = "json_token")]
    pub json_token_file: Option<PathBuf>,
}

impl GuardSettings {
    /// The gRPC port's certificates, if it is to speak TLS.
    pub fn tls(&self) -> anyhow::Result<Option<Arc<ServerTls>>> {
        let Some((cert, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) else { return Ok(None) };
        let client_ca = self.tls_client_ca.clone();
        let client_name = self.tls_client_san.clone();
        ServerTls::load(ServerTlsFiles { cert, key, client_ca, client_name, protocols: &["h2"] }).map(Some)
    }

    pub fn token_for_json(&self) -> anyhow::Result<Option<Credential>> {
        Credential::token("--json-token", self.json_token.as_deref(), self.json_token_file.as_deref())
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum JsonMode {
    /// Unless gRPC clients need a certificate and /json has no token
    Auto,
    /// Always
    On,
    /// Never
    Off,
}
