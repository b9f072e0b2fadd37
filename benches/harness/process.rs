//! A child process that cannot outlive the benchmark.

use std::{
    env,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process::{self, Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tempfile::TempDir;

use super::{
    os::{self, Core},
    wait_until,
};

pub struct Process {
    child: Child,
    name: String,
    folder: TempDir,
}

/// On the disk of the build, since the system's temporary folder may be in memory.
pub fn scratch_folder() -> Result<TempDir> {
    fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
    Ok(TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?)
}

/// `group` is the one in which `scripts/install-tools` has it.
pub fn tool(name: &str, group: &str) -> Result<Command> {
    let program = [Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/bin")]
        .into_iter()
        .chain(env::split_paths(&env::var_os("PATH").unwrap_or_default()))
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
        .with_context(|| format!("{name} is not on PATH; `scripts/install-tools {group}` installs it"))?;
    Ok(Command::new(path::absolute(program)?))
}

/// From below the range that the kernel hands out, so that it stays free while a server restarts.
pub fn unused_address() -> Result<SocketAddr> {
    const PORTS: u32 = 2_000;
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || 9_000 + (process::id().wrapping_mul(211) % PORTS + TRIED.fetch_add(1, Relaxed)) % PORTS;
    let listener = (0..PORTS).find_map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, next() as u16)).ok());
    Ok(listener.context("no free port")?.local_addr()?)
}

impl Process {
    /// Runs in `folder`, with only the variables that `command` sets, and keeps its state there. The kernel kills
    /// it when the calling thread ends, so call this from the main one.
    pub fn spawn(command: &mut Command, folder: TempDir, core: Option<Core>) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let variables: Vec<_> = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        command.current_dir(&folder).env_clear().envs(variables).stdin(Stdio::null());
        command.env("XDG_STATE_HOME", folder.path().join(".state"));
        command.stdout(File::create(folder.path().join("stdout"))?);
        command.stderr(File::create(folder.path().join("stderr"))?);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            core.map_or(Ok(()), Core::pin_this_thread)
        };
        // SAFETY: between fork and exec this makes two system calls, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        Ok(Self { child: child.with_context(|| format!("cannot start {name}"))?, name, folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn wait_until_ready(&mut self, mut is_ready: impl FnMut() -> bool) -> Result<()> {
        wait_until(&format!("{} to start", self.name), Duration::from_millis(2), || {
            if let Some(status) = self.child.try_wait()? {
                bail!("{} ended ({status}): {}", self.name, self.said()?);
            }
            Ok(is_ready())
        })
    }

    /// Waits for a successful end, and returns the standard output.
    pub fn output(mut self) -> Result<String> {
        let status = self.child.wait()?;
        ensure!(status.success(), "{} failed ({status}): {}", self.name, self.said()?);
        Ok(fs::read_to_string(self.path("stdout"))?)
    }

    pub fn pause(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::STOP)?)
    }

    pub fn hang_up(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::HUP)?)
    }

    /// Returns when it has ended.
    pub fn end_with(&mut self, signal: Signal) -> Result<()> {
        kill_process(Pid::from_child(&self.child), signal)?;
        Ok(self.child.wait().map(drop)?)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(os::cpu_time(self.child.id())?)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> Result<f64> {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let size = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(size.with_context(|| format!("{} has ended", self.name))?.trim().parse::<f64>()? * 1024.0)
    }

    fn said(&self) -> Result<String> {
        Ok(fs::read_to_string(self.path("stdout"))? + &fs::read_to_string(self.path("stderr"))?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
