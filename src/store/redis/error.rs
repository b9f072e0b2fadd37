//! Why a Redis server cannot be used, and what that means for us.

use std::{error::Error, io, iter, path::PathBuf, time::Duration};

use crate::{
    net::{Address, DialError, tls, tls::TlsError},
    store::remote::Trouble,
};

/// How a cause says so.
pub const LACKS_PERMISSION: &str = "the user lacks a permission: ";

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("cannot read {}", path.display())]
    Password { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Tls(#[from] TlsError),
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("no answer{} within {after:?}", if *over_tls { " over TLS" } else { "" })]
    Timeout { after: Duration, over_tls: bool },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Client(redis::RedisError),
    #[error("the credentials are unreadable")]
    Credentials(#[from] CredentialsError),
    #[error("wrong password or user name")]
    WrongPassword,
    #[error("the password was refused; the server may have none set")]
    PasswordRefused,
    #[error("the server has reached maxclients, and takes no more connections")]
    TooManyClients,
    #[error("the server hung up before TLS was set up, as Redis does when it has reached maxclients")]
    HandshakeCut,
    #[error("cannot select the database")]
    Database(#[source] Box<Self>),
    #[error("cannot log in to the Sentinel")]
    SentinelLogin(#[source] Box<Self>),
    #[error("the Sentinel knows no master of this name")]
    UnknownMaster,
    #[error("the Cluster has no slots assigned")]
    NoSlots,
    #[error("slot {0} is being moved")]
    SlotIsMoving(u16),
    #[error("a reply is not that of our script")]
    StrangeReply,
    #[error(transparent)]
    Refused(#[from] ErrorReply),
}

/// An error that the server sent in place of a reply.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{code} {details}")]
pub struct ErrorReply {
    pub code: String,
    pub details: String,
}

/// Whose settings a remedy names.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SettingNames {
    #[default]
    Own,
    GoService,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// The next attempt may work.
    Passing,
    /// The server, or a proxy, refused one command. It may take others.
    FailsCommand,
    /// It is another kind of server than we were told.
    UnknownCommand,
    Full,
    RefusesWrites,
    NeedsPassword,
    LacksPermission,
    IsCluster,
    Certificate,
    Misconfigured,
}

impl ErrorReply {
    pub fn new(code: &str, details: Option<&str>) -> Self {
        let details = details.unwrap_or_default();
        // Redis 6 wraps the error of a command in a script: `ERR Error running script (…): … -OOM command…`.
        let inner = details
            .strip_prefix("Error running script")
            .and_then(|rest| rest.split_once(": -")?.1.split_once(' '));
        // Managed services with shards put `ERR` before this code.
        let inner = inner.or(details.strip_prefix("CROSSSLOT").map(|rest| ("CROSSSLOT", rest)));
        let (code, details) = inner.unwrap_or((code, details));
        Self { code: code.to_owned(), details: details.trim().to_owned() }
    }

    /// Whether the command certainly wrote nothing. A script gets the errors for writes only at its first.
    pub fn changed_nothing(&self) -> bool {
        match self.code.as_str() {
            "OOM" | "READONLY" | "MISCONF" | "NOREPLICAS" | "NOAUTH" | "NOSCRIPT" | "LOADING" | "BUSY"
            | "MOVED" | "ASK" | "CLUSTERDOWN" | "MASTERDOWN" => true,
            "NOPERM" => !self.details.contains("script"),
            // These have no code of their own. The last two are twemproxy's and Envoy's words for a dead shard.
            _ => ["ERR max number of clients", "ERR Connection refused", "no upstream host"]
                .iter()
                .any(|start| self.to_string().starts_with(start)),
        }
    }

    /// Whether a script ran into a command that an ACL forbids, or that the server has been set up not to know.
    pub fn is_about_a_forbidden_command(&self) -> bool {
        const SIGNS: [&str; 3] = ["can't run this command", "no permissions to run", "command called from"];
        self.script_line().is_some() && SIGNS.iter().any(|sign| self.details.contains(sign))
    }

    /// The line at which a script failed, counted from 1.
    pub fn script_line(&self) -> Option<usize> {
        let (_, rest) = self.details.split_once("user_script:")?;
        rest.trim_start().split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
    }

    pub(super) fn kind(&self) -> ErrorKind {
        match self.code.as_str() {
            "NOAUTH" => ErrorKind::NeedsPassword,
            "NOPERM" => ErrorKind::LacksPermission,
            "MOVED" => ErrorKind::IsCluster,
            "OOM" => ErrorKind::Full,
            "READONLY" | "MISCONF" | "NOREPLICAS" => ErrorKind::RefusesWrites,
            "ERR" if self.details.starts_with("The user executing the script") => ErrorKind::LacksPermission,
            "ERR" if self.details.starts_with("unknown command") => ErrorKind::UnknownCommand,
            "ERR" if self.details.ends_with("cluster support disabled") => ErrorKind::UnknownCommand,
            _ => ErrorKind::FailsCommand,
        }
    }
}

impl From<redis::RedisError> for NodeError {
    fn from(error: redis::RedisError) -> Self {
        match error.code() {
            Some(code) => ErrorReply::new(code, error.detail()).into(),
            None => Self::Client(error),
        }
    }
}

impl From<DialError> for NodeError {
    fn from(error: DialError) -> Self {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        match error {
            DialError::Handshake(cause) if matches!(cause.kind(), UnexpectedEof | ConnectionReset) => {
                Self::HandshakeCut
            }
            error => Self::Io(error.into()),
        }
    }
}

impl NodeError {
    /// For an error that came from a Sentinel, whose login is set apart from the data's.
    pub fn of_sentinel(self) -> Self {
        let is_login = matches!(self, Self::WrongPassword | Self::PasswordRefused);
        if is_login || self.kind() == ErrorKind::NeedsPassword {
            Self::SentinelLogin(self.into())
        } else {
            self
        }
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Refused(reply) => reply.kind(),
            Self::Database(cause) | Self::SentinelLogin(cause) => cause.kind(),
            Self::Credentials(_) | Self::WrongPassword | Self::PasswordRefused | Self::UnknownMaster => {
                ErrorKind::Misconfigured
            }
            Self::Io(error) if tls::is_about_a_certificate(error) => ErrorKind::Certificate,
            Self::Client(error) if io_error_of(error).is_some_and(tls::is_about_a_certificate) => {
                ErrorKind::Certificate
            }
            _ => ErrorKind::Passing,
        }
    }

    pub fn at(&self, address: &Address, names: SettingNames) -> Trouble {
        let chain = iter::successors(Some(self as &dyn Error), |&error| error.source());
        let mut causes: Vec<_> = chain.map(ToString::to_string).collect();
        // The client's errors repeat themselves as their own source.
        causes.dedup_by(|source, error| error.contains(source.as_str()));
        let hint = match self.kind() {
            ErrorKind::NeedsPassword => "a password is required: ",
            ErrorKind::LacksPermission => LACKS_PERMISSION,
            ErrorKind::IsCluster => "this is a Cluster: ",
            ErrorKind::Full => "it is full: ",
            ErrorKind::Certificate => "a certificate was refused: ",
            _ => "",
        };
        let needs_operator =
            !matches!(self.kind(), ErrorKind::Passing | ErrorKind::FailsCommand | ErrorKind::RefusesWrites);
        Trouble {
            cause: format!("{address}: {hint}{}", causes.join(": ")),
            remedy: self.remedy(names).to_owned(),
            needs_operator,
        }
    }

    fn remedy(&self, names: SettingNames) -> &'static str {
        let either = |own, go| if names == SettingNames::Own { own } else { go };
        match (self, self.kind()) {
            (Self::UnknownMaster, _) => {
                either("correct the master's name in --store", "correct the master's name in REDIS_URL")
            }
            (Self::TooManyClients, _) => {
                "raise its maxclients, or close the connections that others leave idle"
            }
            (Self::SlotIsMoving(_), _) => {
                "let the move end, or mend one that has stopped with `redis-cli --cluster fix`"
            }
            (Self::HandshakeCut, _) => "check its maxclients, and that this port speaks TLS",
            (Self::SentinelLogin(_), _) => either(
                "correct the Sentinel's own password, such as `sentinel_password` in --store",
                "correct REDIS_SENTINEL_AUTH, or the Sentinel's password in REDIS_URL",
            ),
            (Self::Timeout { over_tls: true, .. }, _) => {
                "check that it runs and that this port speaks TLS; if it is only far away, raise RATELIMITD_REDIS_TIMEOUT"
            }
            (Self::Timeout { .. }, _) => {
                "check that it runs; if it is only far away, raise RATELIMITD_REDIS_TIMEOUT"
            }
            (Self::Credentials(_), _) => "check that the file is there, and that we may read it",
            (_, ErrorKind::NeedsPassword | ErrorKind::Misconfigured) => {
                either("correct the login in --store or --redis-password-file", "correct REDIS_AUTH")
            }
            (_, ErrorKind::LacksPermission) => "give the user the permissions that docs/redis.md lists",
            (_, ErrorKind::IsCluster) => {
                either("start the URL with redis+cluster://", "set REDIS_TYPE=cluster")
            }
            (_, ErrorKind::Certificate) => either(
                "check --redis-tls-ca, --redis-tls-cert and the host's name",
                "check REDIS_TLS_CACERT, REDIS_TLS_CLIENT_CERT and the host's name",
            ),
            (_, ErrorKind::Full) => "raise its maxmemory, or remove data that others keep there",
            (_, ErrorKind::RefusesWrites) => {
                "check that this is the master, and that it can save and replicate"
            }
            (_, ErrorKind::UnknownCommand) => either(
                "check that the scheme of --store suits this server, and that it runs scripts",
                "check that REDIS_TYPE suits this server, and that it runs scripts",
            ),
            (_, ErrorKind::FailsCommand) => "check the server, and each shard if it is a proxy",
            (_, ErrorKind::Passing) => either(
                "check that it runs, and that --store leads to it, with rediss:// if it needs TLS",
                "check that it runs, and that REDIS_URL and REDIS_TLS suit it",
            ),
        }
    }
}

/// The client keeps the error of its socket behind an `Arc`.
fn io_error_of(error: &redis::RedisError) -> Option<&io::Error> {
    let source = error.source()?;
    source
        .downcast_ref()
        .or_else(|| source.downcast_ref::<std::sync::Arc<dyn Error + Send + Sync>>()?.downcast_ref())
}
