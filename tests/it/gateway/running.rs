//! A real gateway on the file that was printed for it, an application behind it, and clients in front.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    sync::LazyLock,
    thread,
};

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::print;
use crate::support::{
    TIMEOUT,
    process::Process,
    redis::unused_port,
    service::{RULE_FILE, Service},
    temp_dir, tool, write_file,
};

/// Answers 200, with the request's line and headers as its body.
pub static APP: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || echo(BufReader::new(stream)));
        }
    });
    address
});

fn echo(mut stream: BufReader<TcpStream>) -> io::Result<()> {
    loop {
        let request = Message::read(&mut stream)?;
        let head = request.lines.join("\n");
        let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{head}", head.len());
        stream.get_mut().write_all(answer.as_bytes())?;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Envoy,
    Nginx,
    Caddy,
    Traefik,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Envoy, Self::Nginx, Self::Caddy, Self::Traefik];

    pub fn name(self) -> &'static str {
        match self {
            Self::Envoy => "envoy",
            Self::Nginx => "nginx",
            Self::Caddy => "caddy",
            Self::Traefik => "traefik",
        }
    }

    /// The file's name, and the arguments that run it.
    fn command_line(self) -> (&'static str, Vec<&'static str>) {
        let words = |text: &'static str| text.split(' ').collect::<Vec<_>>();
        // As one process nginx never changes its user, but looks up a default that Debian does not have.
        let nginx_main = "daemon off; master_process off; user root root; pid pid; error_log stderr;";
        match self {
            Self::Envoy => (
                "envoy.yaml",
                words(
                    "-c envoy.yaml --concurrency 1 --disable-hot-restart -l warn --file-flush-interval-msec 50",
                ),
            ),
            Self::Nginx => {
                ("nginx.conf", [words("-p . -e stderr -c nginx.conf -g"), vec![nginx_main]].concat())
            }
            Self::Caddy => ("Caddyfile", words("run --config Caddyfile")),
            Self::Traefik => ("traefik.yaml", words("--configFile=traefik.yaml")),
        }
    }
}

pub struct Gateway {
    pub address: SocketAddr,
    _process: Process,
    folder: TempDir,
}

pub fn unused_address() -> SocketAddr {
    SocketAddr::from((Ipv4Addr::LOCALHOST, unused_port()))
}

/// What `ratelimitd gateway` prints for a running service, with `more` arguments.
#[track_caller]
pub fn printed_for(kind: Kind, service: &Service, domain: &str, more: &[&str]) -> String {
    let rules = fs::read_to_string(service.path(RULE_FILE)).unwrap();
    let port = service.address(if kind == Kind::Envoy { "grpc" } else { "http" }).to_string();
    print(&rules, &[&[kind.name(), domain, "--service", &port], more].concat()).success()
}

impl Gateway {
    /// In front of [`APP`]. Unless `more` says otherwise it fails closed, so that a 200 is our answer.
    #[track_caller]
    pub fn start(kind: Kind, service: &Service, domain: &str, more: &[&str]) -> Self {
        let address = unused_address();
        let [listen, upstream] = [address, *APP].map(|it| it.to_string());
        let mut args = [&["--listen", &listen, "--upstream", &upstream], more].concat();
        if !more.contains(&"--when-down") {
            args.extend(["--when-down", "deny"]);
        }
        Self::run(kind, &printed_for(kind, service, domain, &args), address)
    }

    /// Waits until `/healthz` passes, which the rules must exempt.
    #[track_caller]
    pub fn run(kind: Kind, configuration: &str, address: SocketAddr) -> Self {
        let folder = temp_dir();
        let (file, args) = kind.command_line();
        // A busy machine must fail neither Envoy's calls nor its health checks.
        write_file(&folder.path().join(file), configuration.replace(" timeout: 1s", " timeout: 30s"));
        let mut command = tool(kind.name());
        command.args(args).current_dir(&folder).env_clear().env("HOME", folder.path());
        let mut process = Process::spawn(&mut command);
        let probe = Request::new("GET /healthz");
        process.wait_for("the gateway", |_| probe.try_send(address).ok().filter(|it| it.status() == 200));
        Self { address, _process: process, folder }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    #[track_caller]
    pub fn send(&self, request: &Request) -> Message {
        request.try_send(self.address).unwrap()
    }

    /// The statuses of the same request, sent several times in a row.
    #[track_caller]
    pub fn statuses<const N: usize>(&self, request: &Request) -> [u16; N] {
        [(); N].map(|()| self.send(request).status())
    }
}

/// A request that is sent exactly as it is written, which a client library would not do.
#[derive(Clone, Debug)]
pub struct Request {
    method_and_path: String,
    host: String,
    headers: Vec<u8>,
    body: Vec<u8>,
    client: Ipv4Addr,
}

impl Request {
    pub fn new(method_and_path: &str) -> Self {
        Self {
            method_and_path: method_and_path.to_owned(),
            host: "shop.test".to_owned(),
            headers: Vec::new(),
            body: Vec::new(),
            client: Ipv4Addr::LOCALHOST,
        }
    }

    pub fn host(self, host: &str) -> Self {
        Self { host: host.to_owned(), ..self }
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.extend([name.as_bytes(), b": ", value.as_ref(), b"\r\n"].concat());
        self
    }

    pub fn body(self, body: Vec<u8>) -> Self {
        let request = self.header("content-length", body.len().to_string());
        Self { body, ..request }
    }

    /// Sends it from this loopback address.
    pub fn sent_from(self, client: &str) -> Self {
        Self { client: client.parse().unwrap(), ..self }
    }

    pub fn try_send(&self, to: SocketAddr) -> io::Result<Message> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((self.client, 0)).into())?;
        socket.connect(&to.into())?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let mut stream = TcpStream::from(socket);
        let start = format!("{} HTTP/1.1\r\nhost: {}\r\n", self.method_and_path, self.host);
        stream.write_all(&[start.as_bytes(), &self.headers, b"\r\n", &self.body].concat())?;
        Message::read(&mut BufReader::new(stream))
    }
}

/// A request or a response.
#[derive(Debug)]
pub struct Message {
    lines: Vec<String>,
    /// Empty unless its length was stated.
    pub body: String,
}

impl Message {
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self { lines: Vec::new(), body: String::new() };
        loop {
            let mut line = Vec::new();
            stream.read_until(b'\n', &mut line)?;
            match &line[..] {
                b"" => return Err(io::ErrorKind::UnexpectedEof.into()),
                b"\r\n" => break,
                line => message.lines.push(String::from_utf8_lossy(line).trim_end().to_owned()),
            }
        }
        let length = message.header("content-length").map_or(0, |length| length.parse().unwrap());
        stream.take(length).read_to_string(&mut message.body)?;
        Ok(message)
    }

    pub fn status(&self) -> u16 {
        self.lines[0].split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn headers(&self, name: &str) -> Vec<&str> {
        let pairs = self.lines.iter().filter_map(|line| line.split_once(": "));
        pairs.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).first().copied()
    }
}
