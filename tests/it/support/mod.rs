//! Starts real programs on loopback ports that the kernel picks, and talks to them.

pub mod browser;
pub mod clock;
pub mod envoy;
pub mod frames;
pub mod grpc;
pub mod http;
pub mod lua54;
pub mod memcached;
pub mod metrics;
pub mod pages;
pub mod process;
pub mod redis;
pub mod relay;
pub mod replay;
pub mod service;
pub mod tls;
pub mod webhook;
pub mod xds;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

/// How long anything may take. Only a failing test waits it out, so it is sized for a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `probe` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub fn project_file(relative: &str) -> String {
    fs::read_to_string(project_path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
}

pub fn temp_dir() -> TempDir {
    TempDir::with_prefix("ratelimitd-").unwrap()
}

/// Writes a file, and the folders above it, so that a reader never sees half of it.
pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) {
    let folder = path.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    // Rule folders are read without their dot files.
    let draft = folder.join(".draft");
    fs::write(&draft, contents).unwrap();
    fs::rename(draft, path).unwrap();
}

/// The binary under test, out of reach of the developer's own variables and state folders.
pub fn ratelimitd() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ratelimitd"));
    command.env_clear().env("XDG_STATE_HOME", "/dev/null");
    command
}

/// The version that the binary under test gives.
pub fn version() -> String {
    let printed = process::run(ratelimitd().arg("--version"), "").success();
    printed.trim_end().strip_prefix("ratelimitd ").unwrap().to_owned()
}

/// A program from where `scripts/install-tools` puts it, or else from PATH, which may have any build of it.
pub fn tool(name: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let program = [project_path("target/tools/bin")]
        .into_iter()
        .chain(env::split_paths(&path))
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
        .unwrap_or_else(|| panic!("{name} is not on PATH or in target/tools: scripts/test installs it"));
    Command::new(program)
}
