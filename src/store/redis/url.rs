//! Which Redis a URL names. No error quotes the URL: a mistyped one may have its password anywhere.

use std::{path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;

use crate::net::Address;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, Default, PartialEq)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Topology {
    Single,
    Cluster,
    /// With a login for each of the addresses.
    Sentinel {
        master: String,
        logins: Vec<Login>,
        password_file: Option<PathBuf>,
    },
}

#[derive(Clone, PartialEq)]
pub struct RedisUrl {
    pub topology: Topology,
    /// The server, the Cluster's seeds, or the Sentinels.
    pub addresses: Vec<Address>,
    pub tls: bool,
    pub login: Login,
    pub database: u32,
}

impl RedisUrl {
    /// Where the data is, whatever the login and the order of the addresses.
    pub fn place(&self) -> String {
        let mut addresses: Vec<_> = self.addresses.iter().map(Address::to_string).collect();
        addresses.sort();
        let master =
            if let Topology::Sentinel { master, .. } = &self.topology { master.as_str() } else { "" };
        format!("{}/{master}/{}", addresses.join(","), self.database)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error(
        "expected `memory`, or a URL that starts with redis://, rediss://, redis+unix://, redis+sentinel:// or \
         redis+cluster://"
    )]
    Scheme,
    #[error("several addresses need redis+cluster:// or redis+sentinel://")]
    SeveralAddresses,
    #[error("the master's name must follow the Sentinels: HOSTS/NAME")]
    NoMaster,
    #[error("the socket's path is missing")]
    NoSocket,
    #[error("a Cluster has only database 0")]
    ClusterDatabase,
    #[error(
        "the options after `?` are db, and for Sentinel sentinel_username, sentinel_password and sentinel_password_file"
    )]
    UnknownOption,
    #[error("give sentinel_username and sentinel_password once, or once for each Sentinel")]
    SentinelLogins,
    #[error("write a literal `%` as %25")]
    Escape,
    #[error("the database must be a number")]
    Database,
    #[error("expected HOST or HOST:PORT, with an IPv6 address in brackets")]
    Host,
}

impl FromStr for RedisUrl {
    type Err = UrlError;

    fn from_str(url: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = url.trim().split_once("://").ok_or(UrlError::Scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        let (tls, kind) = match scheme.split_once('+').unwrap_or((&scheme, "")) {
            ("redis" | "valkey", kind) => (false, kind),
            ("rediss" | "valkeys", kind) if kind != "unix" => (true, kind),
            ("unix", "") => (false, "unix"),
            _ => return Err(UrlError::Scheme),
        };
        // The last `@` ends the password, so that one with `/`, `?` or `@` works without escapes.
        let (user_info, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let login = Login { user: optional(user)?, password: optional(password)? };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = location.split_once('/').unwrap_or((location, ""));
        let mut path = path.trim_end_matches('/');

        let (topology, addresses) = match kind {
            "" if hosts.contains(',') => {
                return Err(UrlError::SeveralAddresses);
            }
            "" => (Topology::Single, addresses(hosts, REDIS_PORT)?),
            "cluster" => (Topology::Cluster, addresses(hosts, REDIS_PORT)?),
            "sentinel" => {
                let master;
                (master, path) = path.split_once('/').unwrap_or((path, ""));
                let master = optional(master)?.ok_or(UrlError::NoMaster)?;
                let addresses = addresses(hosts, SENTINEL_PORT)?;
                (
                    Topology::Sentinel {
                        master,
                        logins: sentinel_logins(query, addresses.len())?,
                        password_file: None,
                    },
                    addresses,
                )
            }
            "unix" => {
                path = "";
                (Topology::Single, vec![Address::Unix(optional(location)?.ok_or(UrlError::NoSocket)?.into())])
            }
            _ => return Err(UrlError::Scheme),
        };
        let mut parsed = Self { topology, addresses, tls, login, database: database(path)? };
        query
            .split('&')
            .filter(|option| !option.is_empty())
            .try_for_each(|option| parsed.set_option(option))?;
        if parsed.database != 0 && parsed.topology == Topology::Cluster {
            return Err(UrlError::ClusterDatabase);
        }
        Ok(parsed)
    }
}

impl RedisUrl {
    fn set_option(&mut self, option: &str) -> Result<(), UrlError> {
        match (option.split_once('='), &mut self.topology) {
            (Some(("db", number)), _) => self.database = database(number)?,
            (Some(("sentinel_username" | "sentinel_password", _)), Topology::Sentinel { .. }) => {}
            (Some(("sentinel_password_file", path)), Topology::Sentinel { password_file, .. }) => {
                *password_file = optional(path)?.map(PathBuf::from)
            }
            _ => return Err(UrlError::UnknownOption),
        }
        Ok(())
    }
}

fn sentinel_logins(query: &str, sentinels: usize) -> Result<Vec<Login>, UrlError> {
    let for_each = |option: &str| {
        let given = query.split('&').filter_map(|pair| pair.strip_prefix(option));
        let given: Vec<_> = given.map(optional).collect::<Result<_, _>>()?;
        match given.len() {
            0 | 1 => Ok(vec![given.into_iter().next().flatten(); sentinels]),
            count if count == sentinels => Ok(given),
            _ => Err(UrlError::SentinelLogins),
        }
    };
    let pairs = for_each("sentinel_username=")?.into_iter().zip(for_each("sentinel_password=")?);
    Ok(pairs.map(|(user, password)| Login { user, password }).collect())
}

fn optional(escaped: &str) -> Result<Option<String>, UrlError> {
    let text = percent_decode_str(escaped).decode_utf8().or(Err(UrlError::Escape))?;
    Ok(Some(text.into_owned()).filter(|text| !text.is_empty()))
}

fn database(text: &str) -> Result<u32, UrlError> {
    if text.is_empty() { Ok(0) } else { text.parse().or(Err(UrlError::Database)) }
}

fn addresses(list: &str, default_port: u16) -> Result<Vec<Address>, UrlError> {
    let addresses = list.split(',').map(|text| Address::parse_tcp(text.trim(), Some(default_port)));
    addresses.collect::<Option<_>>().ok_or(UrlError::Host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(user: Option<&str>, password: &str) -> Login {
        Login { user: user.map(str::to_owned), password: Some(password.to_owned()) }
    }

    #[test]
    fn a_password_is_read_with_or_without_escapes() {
        for url in ["rediss://app:p%40s%2Fs%3F:@[::1]/3", "valkeys://app:p@s/s?:@[::1]:6379?db=3"] {
            let parsed = RedisUrl::from_str(url).unwrap();
            assert!(parsed.login == login(Some("app"), "p@s/s?:"), "{url}");
            assert_eq!(
                (parsed.addresses, parsed.database, parsed.tls),
                (vec![Address::tcp("::1", 6379)], 3, true)
            );
        }
    }

    #[test]
    fn sentinels_have_a_port_and_a_login_of_their_own() {
        let parsed =
            RedisUrl::from_str("redis+sentinel://:data@a,b:5000/main/2?sentinel_password=watch").unwrap();
        assert_eq!(parsed.addresses, [Address::tcp("a", 26379), Address::tcp("b", 5000)]);
        assert!(
            parsed.topology
                == Topology::Sentinel {
                    master: "main".into(),
                    logins: vec![login(None, "watch"); 2],
                    password_file: None
                }
        );
        assert!(parsed.login == login(None, "data") && parsed.database == 2);
    }

    #[test]
    fn a_mistake_is_named_without_quoting_the_url() {
        for (url, cause) in [
            ("hunter2:6379", "redis://"),
            ("redis://app:hunter2", "HOST:PORT"),
            ("redis://:hunter2@", "HOST:PORT"),
            ("redis://a,b", "redis+cluster://"),
            ("redis://a/hunter2", "number"),
            ("redis://a?password=hunter2", "options"),
            ("redis+cluster://a/1", "database 0"),
            ("redis+sentinel://:hunter2@a", "master's name"),
            ("redis+sentinel://a/main?sentinel_password=hunter2&sentinel_password=b", "once for each"),
        ] {
            let error = format!("{:#}", RedisUrl::from_str(url).err().unwrap());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
