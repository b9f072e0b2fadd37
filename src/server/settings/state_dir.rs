//! `--state-dir`, and the folder that a service has without it.

use std::{
    convert::Infallible,
    env, fs,
    os::unix::ffi::OsStrExt,
    path::{self, Component, Path, PathBuf},
    str::FromStr,
};

use sha2::{Digest, Sha256};

use super::Endpoint;

const IN_THE_IMAGE: &str = "/var/lib/ratelimitd";

/// Only the image has this link to the program.
const ENTRY_POINT: &str = "/bin/entrypoint";

#[derive(Clone, Debug, PartialEq)]
pub enum StateDir {
    /// An empty variable is the same as none.
    Default,
    /// The operator has chosen to keep nothing.
    None,
    Given(PathBuf),
}

impl FromStr for StateDir {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.trim() {
            "" => Self::Default,
            word if word.eq_ignore_ascii_case("none") => Self::None,
            _ => Self::Given(text.into()),
        })
    }
}

impl StateDir {
    /// The folder of the service with these rules and this address. `None` if its user has no home.
    pub fn default_path(rules: &Path, grpc: &Endpoint) -> Option<PathBuf> {
        if fs::read_link(ENTRY_POINT).is_ok_and(|program| program == Path::new("ratelimitd")) {
            return Some(IN_THE_IMAGE.into());
        }
        let in_home = || Some(env::home_dir()?.join(".local/state"));
        let from_variable = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        // The XDG specification says to ignore a relative path.
        let states = from_variable.filter(|path| path.is_absolute()).or_else(in_home)?;
        Some(states.join("ratelimitd").join(folder_name(rules, grpc)))
    }
}

/// It never changes, or a service would lose its state in an upgrade.
fn folder_name(rules: &Path, grpc: &Endpoint) -> String {
    let address = match grpc {
        Endpoint::Unix(socket) => one_spelling(socket).into_os_string(),
        other => other.to_string().into(),
    };
    let rules = one_spelling(rules);
    let digest = Sha256::digest([rules.as_os_str().as_bytes(), address.as_bytes()].join(&0));
    digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An absolute path without dots. It follows no link, since a deployment may point that at each new release.
fn one_spelling(path: &Path) -> PathBuf {
    let mut spelt = PathBuf::new();
    for part in path::absolute(path).as_deref().unwrap_or(path).components() {
        if part == Component::ParentDir {
            spelt.pop();
        } else {
            spelt.push(part);
        }
    }
    spelt
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(rules: &str, address: &str) -> String {
        folder_name(Path::new(rules), &Endpoint::Tcp(address.parse().unwrap()))
    }

    #[test]
    fn the_name_follows_the_rules_and_the_address_and_not_their_spelling() {
        let first = name("/etc/rules", "0.0.0.0:8081");
        assert_eq!(first, "440124a96a691c69");
        assert_eq!(name("/etc/./other/..//rules/", "0.0.0.0:8081"), first);
        assert_ne!(name("/etc/rules", "0.0.0.0:8082"), first);
        assert_ne!(name("/etc/other", "0.0.0.0:8081"), first);
    }
}
