//! The `ratelimitd` program.

#![deny(unsafe_code)]

use mimalloc::sys::{mi_option_purge_delay, mi_option_set_default};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// At the default of 1,000, tables that have been outgrown add a third to the counters' memory.
const PURGE_DELAY_MILLIS: std::ffi::c_long = 25;

#[cfg(git_checkout)]
const GIT_COMMIT: &str =
    git_version::git_version!(args = ["--always", "--abbrev=40", "--exclude=*"], fallback = "");
#[cfg(not(git_checkout))]
const GIT_COMMIT: &str = "";

#[expect(unsafe_code, reason = "mimalloc has no safe way to set an option")]
fn main() -> std::process::ExitCode {
    // SAFETY: it only stores a number, and no other thread has started.
    unsafe { mi_option_set_default(mi_option_purge_delay, PURGE_DELAY_MILLIS) };
    let given_commit = option_env!("SOURCE_COMMIT").filter(|commit| !commit.is_empty());
    ratelimitd::run(given_commit.unwrap_or(GIT_COMMIT))
}
