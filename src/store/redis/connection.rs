//! One connection to one server.

use std::{
    fs, io, mem,
    path::{Path, PathBuf},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashSet;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, FromRedisValue, RedisConnectionInfo, aio::MultiplexedConnection};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::spawn_blocking,
    time,
};
use tokio_util::{io::InspectReader, task::AbortOnDropHandle};

use super::{
    error::{CredentialsError, NodeError},
    job::Script,
    url::{Login, Topology},
};
use crate::net::{Address, DialTls, dial, tls::ClientTls};

/// What Redis says to a client that it has no room for, unasked, before it hangs up.
const NO_ROOM: &[u8] = b"-ERR max number of clients";

#[derive(Clone)]
pub enum LoginFile {
    Password(PathBuf),
    /// `PASSWORD`, or `USER:PASSWORD`.
    Either(PathBuf),
}

/// Opens connections. Tests put a server of their own behind it.
pub trait Connect: Send + Sync {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<RedisConnection, NodeError>>;
}

#[derive(Clone)]
pub struct Connector {
    pub login: Login,
    pub login_file: Option<LoginFile>,
    pub database: u32,
    pub tls: Option<ClientTls>,
    /// Accepted in the certificate of any server, whatever address it is known by.
    pub tls_names: Vec<String>,
    pub timeout: Duration,
}

pub struct RedisConnection {
    connection: MultiplexedConnection,
    driver: AbortOnDropHandle<()>,
    broken: AtomicBool,
    turned_away: Arc<AtomicBool>,
    /// The addresses of the scripts that it has carried.
    scripts: Mutex<HashSet<usize>>,
}

impl Connect for Connector {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<RedisConnection, NodeError>> {
        Box::pin(async {
            let (connection, login) = self.in_time(self.open(address)).await?;
            self.in_time(self.log_in(&connection, login)).await.and(Ok(connection))
        })
    }
}

impl Connector {
    /// For asking the URL's `nth` server where the data is. Each Sentinel has a login of its own.
    pub(super) fn for_discovery(self, topology: &Topology, nth: usize) -> Self {
        let Topology::Sentinel { logins, password_file, .. } = topology else { return self };
        let login_file = password_file.clone().map(LoginFile::Password);
        Self { login: logins[nth].clone(), login_file, database: 0, ..self }
    }

    /// Reads the password and the certificates as they are now.
    pub fn credentials(&self) -> Result<(Login, Option<DialTls>), CredentialsError> {
        let read = |path: &Path| match fs::read_to_string(path) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
            Err(source) => Err(CredentialsError::Password { path: path.to_owned(), source }),
        };
        let with_password = |password| Login { password: Some(password), ..self.login.clone() };
        let login = match &self.login_file {
            None => self.login.clone(),
            Some(LoginFile::Password(path)) => with_password(read(path)?),
            Some(LoginFile::Either(path)) => {
                let text = read(path)?;
                match text.split_once(':') {
                    Some((user, password)) => {
                        Login { user: Some(user.into()), password: Some(password.into()) }
                    }
                    None => with_password(text),
                }
            }
        };
        let tls = self.tls.as_ref().map(|tls| tls.config_accepting(&self.tls_names)).transpose()?;
        Ok((login, tls.map(DialTls::from)))
    }

    async fn in_time<T>(&self, step: impl Future<Output = Result<T, NodeError>>) -> Result<T, NodeError> {
        let late = NodeError::Timeout { after: self.timeout, over_tls: self.tls.is_some() };
        time::timeout(self.timeout, step).await.or(Err(late))?
    }

    async fn open(&self, address: &Address) -> Result<(RedisConnection, Login), NodeError> {
        let connector = self.clone();
        let (login, tls) =
            spawn_blocking(move || connector.credentials()).await.map_err(io::Error::from)??;
        let connection = RedisConnection::over(dial(address, tls).await?).await?;
        Ok((connection, login))
    }

    async fn log_in(&self, connection: &RedisConnection, login: Login) -> Result<(), NodeError> {
        let password = login.password.filter(|password| !password.is_empty());
        if password.is_none() && self.database == 0 {
            // A load balancer with no server behind it accepts a connection, and hits sent into that are lost.
            return match connection.query::<redis::Value>(&redis::cmd("PING")).await {
                Ok(_) | Err(NodeError::Refused(_)) => Ok(()),
                Err(error) => Err(error),
            };
        }
        if let Some(password) = password {
            let user = login.user.filter(|user| !user.is_empty());
            // The server's own words are dropped: one that knows no AUTH repeats the arguments.
            connection.query::<()>(redis::cmd("AUTH").arg(user).arg(password)).await.map_err(|error| {
                match error {
                    NodeError::Refused(reply) if reply.code == "WRONGPASS" => NodeError::WrongPassword,
                    NodeError::Refused(_) => NodeError::PasswordRefused,
                    error => error,
                }
            })?;
        }
        if self.database != 0 {
            let selected = connection.query::<()>(redis::cmd("SELECT").arg(self.database)).await;
            selected.map_err(|error| match error {
                NodeError::TooManyClients => error,
                _ => NodeError::Database(error.into()),
            })?;
        }
        Ok(())
    }
}

impl RedisConnection {
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, NodeError> {
        // The client library drops a reply that comes before any command.
        let turned_away = Arc::new(AtomicBool::new(false));
        let seen = turned_away.clone();
        let mut is_first = true;
        let stream = InspectReader::new(stream, move |bytes| {
            if mem::take(&mut is_first) && bytes.starts_with(NO_ROOM) {
                seen.store(true, Relaxed);
            }
        });
        // Proxies know no CLIENT command, and timeouts are kept by those who wait.
        let greeting = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, driver) = MultiplexedConnection::new_with_config(&greeting, stream, config).await?;
        Ok(Self {
            connection,
            driver: AbortOnDropHandle::new(tokio::spawn(driver)),
            broken: false.into(),
            turned_away,
            scripts: Mutex::default(),
        })
    }

    pub async fn query<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, NodeError> {
        self.unless_turned_away(command.query_async(&mut self.connection.clone()).await)
    }

    /// A reply for each command, errors among them.
    pub async fn send(&self, commands: &redis::Pipeline) -> Result<Vec<redis::Value>, NodeError> {
        self.unless_turned_away(
            self.connection.clone().send_packed_commands(commands, 0, commands.len()).await,
        )
    }

    fn unless_turned_away<T>(&self, reply: redis::RedisResult<T>) -> Result<T, NodeError> {
        if self.turned_away.load(Relaxed) { Err(NodeError::TooManyClients) } else { Ok(reply?) }
    }

    /// True the first time. The server may lack the script then, and later jobs would overtake one that is sent twice.
    pub fn introduces(&self, script: &'static Script) -> bool {
        self.scripts.lock().insert(ptr::from_ref(script).addr())
    }

    pub fn is_usable(&self) -> bool {
        !self.broken.load(Relaxed) && !self.driver.is_finished()
    }

    /// Whether the server has closed it.
    pub fn has_ended(&self) -> bool {
        self.driver.is_finished()
    }

    pub fn give_up(&self) {
        self.broken.store(true, Relaxed);
    }
}
