//! The version by which the program names itself.

use std::sync::OnceLock;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

const COMMIT_DIGITS: usize = 12;

static WITH_COMMIT: OnceLock<String> = OnceLock::new();

/// Adds the commit that the program was built from, unless it is empty.
///
/// `main` passes it in, so that a new commit does not recompile the library.
pub fn set_commit(commit: &str) {
    if !commit.is_empty() {
        WITH_COMMIT.get_or_init(|| format!("{RELEASE}+{commit:.COMMIT_DIGITS$}"));
    }
}

/// Such as `0.2.0+3f9c1e07a2b4`, or `0.2.0` if the commit is not known.
pub fn version() -> &'static str {
    WITH_COMMIT.get().map_or(RELEASE, String::as_str)
}
