//! How to reach and use Redis, beside what its URL says.

use std::time::Duration;

use super::{
    connection::{Connector, LoginFile},
    error::{CredentialsError, SettingNames},
    keys::KeyLayout,
    url::RedisUrl,
};
use crate::net::{Address, tls::ClientTls};

/// Connecting takes several round trips.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct RedisOptions {
    pub prefix: String,
    pub layout: KeyLayout,
    /// Whether a proxy routes each command by its key.
    pub through_proxy: bool,
    /// A second installation, for the limits whose unit is `second`.
    pub per_second: Option<RedisUrl>,
    pub login_file: Option<LoginFile>,
    pub tls: ClientTls,
    pub names: SettingNames,
    /// Use keys that nobody else has, and remove them at the end.
    pub scratch: bool,
}

/// Options that can never work.
#[derive(Debug, thiserror::Error)]
pub enum RedisSetupProblem {
    #[error(
        "the --redis-tls flags need a URL that starts with rediss://; this one would connect without TLS"
    )]
    TlsUnused,
    #[error(
        "the Redis URL has a user name but no password; write a password alone as redis://:PASSWORD@HOST"
    )]
    UserWithoutPassword,
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
}

impl RedisOptions {
    /// The main installation, and perhaps the one for per-second limits, each with the way to connect to it.
    pub(super) fn installations(
        &self,
        main: &RedisUrl,
        timeout: Duration,
    ) -> Result<Vec<(RedisUrl, Connector)>, RedisSetupProblem> {
        let urls = || [main].into_iter().chain(&self.per_second);
        if self.tls != ClientTls::default() && !urls().any(|url| url.tls) {
            return Err(RedisSetupProblem::TlsUnused);
        }
        let installation = |(index, url): (usize, &RedisUrl)| {
            let connector = Connector {
                login: url.login.clone(),
                // The second server has the login file only if its URL has no password of its own.
                login_file: self.login_file.clone().filter(|_| index == 0 || url.login.password.is_none()),
                database: url.database,
                tls: url.tls.then(|| self.tls.clone()),
                // Sentinels and Clusters announce addresses, while a certificate usually names the host.
                tls_names: url.addresses.iter().filter_map(Address::host).map(str::to_owned).collect(),
                timeout: (timeout * 2).max(MIN_CONNECT_TIMEOUT),
            };
            connector.clone().for_discovery(&url.topology, 0).credentials()?;
            match connector.credentials()? {
                (login, _) if login.user.is_some() && login.password.is_none() => {
                    Err(RedisSetupProblem::UserWithoutPassword)
                }
                _ => Ok((url.clone(), connector)),
            }
        };
        urls().enumerate().map(installation).collect()
    }
}
