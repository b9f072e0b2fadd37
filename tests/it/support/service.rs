//! A running `ratelimitd serve`.

use std::{
    ffi::OsStr,
    io::{self, PipeReader},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{
    grpc,
    http::{self, Reply},
    metrics::Metrics,
    process::{Finished, Process},
    ratelimitd, temp_dir, wait_for, write_file,
};

/// The rule file of [`Builder::rules`], from the service's working folder.
pub const RULE_FILE: &str = "config/rules.yaml";

/// The service runs in a folder of its own, and so finds its rules in `config/` there. Its default state folder
/// is there too.
pub struct Builder {
    command: Command,
    folder: TempDir,
}

pub struct Service {
    pub process: Process,
    folder: TempDir,
}

impl Builder {
    /// The command must log JSON, and bind only to loopback.
    pub fn of(mut command: Command, folder: TempDir) -> Self {
        command.env("XDG_STATE_HOME", folder.path().join(".state"));
        Self { command, folder }
    }

    pub fn rules(self, yaml: &str) -> Self {
        self.file(RULE_FILE, yaml)
    }

    pub fn file(self, relative: &str, contents: impl AsRef<[u8]>) -> Self {
        write_file(&self.folder().join(relative), contents);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Has another program start the service, whose command line follows that program's own.
    pub fn run_by(mut self, launcher: &Command) -> Self {
        let mut command = Command::new(launcher.get_program());
        command.args(launcher.get_args()).arg(self.command.get_program()).args(self.command.get_args());
        let variables = self.command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command.env_clear().envs(variables).current_dir(&self.folder);
        self.command = command;
        self
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts the service, and waits until it says that it is ready.
    #[track_caller]
    pub fn start(self) -> Service {
        let mut service = self.spawn();
        service.process.wait_for("the service to be ready", |process| {
            log_of(process).into_iter().find(|line| line["message"] == "ready")
        });
        service
    }

    /// For a start that is meant to fail.
    #[track_caller]
    pub fn run_to_exit(self) -> Finished {
        self.spawn().process.wait()
    }

    /// The service's own methods cannot read this log, nor find its addresses there.
    pub fn spawn_with_log_pipe(mut self) -> (Service, PipeReader) {
        let (reader, writer) = io::pipe().unwrap();
        let process = Process::spawn_with_stderr(&mut self.command, writer);
        (Service { process, folder: self.folder }, reader)
    }

    pub fn spawn(mut self) -> Service {
        Service { process: Process::spawn(&mut self.command), folder: self.folder }
    }
}

impl Service {
    pub fn builder() -> Builder {
        let folder = temp_dir();
        let mut command = ratelimitd();
        // Variables rather than flags, so that a test's own flag or variable replaces them.
        command.current_dir(&folder).envs([
            ("RATELIMITD_GRPC", "127.0.0.1:0"),
            ("RATELIMITD_HTTP", "127.0.0.1:0"),
            ("RATELIMITD_ADMIN", "127.0.0.1:0"),
            ("RATELIMITD_THREADS", "2"),
            ("RATELIMITD_LOG_FORMAT", "json"),
        ]);
        Builder::of(command, folder)
    }

    #[track_caller]
    pub fn with_rules(yaml: &str) -> Self {
        Self::builder().rules(yaml).start()
    }

    /// A path in the service's working folder.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Where the `grpc`, `http` or `admin` listener is.
    #[track_caller]
    pub fn address(&self, listener: &str) -> SocketAddr {
        let line = wait_for(&format!("the {listener} listener"), || {
            self.logged("listening").into_iter().find(|line| line["listener"] == listener)
        });
        line["address"].as_str().unwrap().parse().unwrap()
    }

    /// A client on a new connection.
    pub fn grpc(&self) -> grpc::Client {
        grpc::Client::connect(self.address("grpc"))
    }

    pub fn get(&self, path: &str) -> Reply {
        http::get(self.address("http"), path, &[])
    }

    pub fn post_json(&self, body: impl ToString) -> Reply {
        http::post(self.address("http"), "/json", &[], body.to_string().as_bytes())
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::from(self.get("/metrics"))
    }

    pub fn log(&self) -> Vec<Value> {
        log_of(&self.process)
    }

    /// The log lines with exactly this message.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        self.log().into_iter().filter(|line| line["message"] == message).collect()
    }
}

fn log_of(process: &Process) -> Vec<Value> {
    let text = process.stderr();
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("a log line is not JSON: {line}")))
        .collect()
}
