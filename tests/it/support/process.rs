//! A child process that cannot outlive its test.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
    thread,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use super::{temp_dir, wait_for, wait_until};

pub struct Process {
    child: Child,
    name: String,
    /// Holds the standard streams. Unlike pipes, files never fill up and block the child.
    streams: TempDir,
}

/// What a program left when it ended.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end, with `input` on its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Finished {
    Process::spawn_with(command, input, None).wait()
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, "", None)
    }

    /// [`Self::stderr`] is then empty.
    pub fn spawn_with_stderr(command: &mut Command, stderr: impl Into<Stdio>) -> Self {
        Self::spawn_with(command, "", Some(stderr.into()))
    }

    fn spawn_with(command: &mut Command, input: &str, stderr: Option<Stdio>) -> Self {
        let streams = temp_dir();
        let path = |name| streams.path().join(name);
        fs::write(path("stdin"), input).unwrap();
        let name = command.get_program().display().to_string();
        let child = command
            .stdin(File::open(path("stdin")).unwrap())
            .stdout(File::create(path("stdout")).unwrap())
            .stderr(stderr.unwrap_or(File::create(path("stderr")).unwrap().into()))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { child, name, streams }
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// A stop reaches the threads one by one, so this waits until it has reached them all.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
        if signal == Signal::STOP {
            wait_until("every thread to stop", || !self.has_running_thread());
        }
    }

    fn has_running_thread(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).into_iter().flatten().flatten();
        let mut stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        stats.any(|stat| stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['R', 'S', 'D'])))
    }

    /// Like [`wait_for`], but fails as soon as the process ends.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut(&Self) -> Option<T>) -> T {
        wait_for(what, || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("{} ended ({status}) while the test waited for {what}", self.name);
            }
            probe(self)
        })
    }

    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let status = wait_for(&format!("{} to end", self.name), || self.child.try_wait().unwrap());
        Finished { code: status.code(), stdout: self.read("stdout"), stderr: self.stderr() }
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(stream)).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- {} said:\n{}", self.name, self.stderr());
        }
    }
}

impl Finished {
    /// The messages of the errors in a JSON log. Every line must be JSON.
    #[track_caller]
    pub fn logged_errors(&self) -> Vec<String> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        let lines: Vec<serde_json::Value> = self.stderr.lines().map(parse).collect();
        let errors = lines.iter().filter(|line| line["level"] == "ERROR");
        errors.map(|line| line["message"].as_str().unwrap().to_owned()).collect()
    }

    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}
