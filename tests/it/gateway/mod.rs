//! `ratelimitd gateway` with the real gateways, and `ratelimitd check --gateway`.

mod check;
mod costs;
mod fragile_backend;
mod guides;
mod llm;
mod nginx;
mod printed;
mod proxies;
mod running;
mod same_counters;
mod teams;

use crate::support::{
    process::{Finished, run},
    ratelimitd, temp_dir, write_file,
};

/// Runs a command in a folder that has these files.
#[track_caller]
fn command_with(files: &[(&str, &[u8])], args: &[&str]) -> Finished {
    let folder = temp_dir();
    for (name, contents) in files {
        write_file(&folder.path().join(name), contents);
    }
    run(ratelimitd().current_dir(&folder).args(args), "")
}

/// `ratelimitd gateway` for these rules.
#[track_caller]
fn print(rules: &str, args: &[&str]) -> Finished {
    command_with(&[("config/rules.yaml", rules.as_bytes())], &[&["gateway"], args].concat())
}
