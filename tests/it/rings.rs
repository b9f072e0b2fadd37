//! `scripts/check-rings` finds an import that runs the wrong way, however it is written.

use std::process::Command;

use crate::support::{process::run, project_path, temp_dir, write_file};

fn passes(file: &str, source: &str) -> bool {
    let folder = temp_dir();
    for ring in ["engine", "net", "store", "storage", "limiter", "server", "cli"] {
        write_file(&folder.path().join(ring).join("mod.rs"), "");
    }
    write_file(&folder.path().join(file), source);
    let checked = run(Command::new(project_path("scripts/check-rings")).arg(folder.path()), "");
    assert_eq!(checked.code == Some(0), !checked.stderr.contains(file), "{checked:?}");
    checked.code == Some(0)
}

#[test]
fn an_outer_ring_is_found_in_every_form_of_path() {
    for source in [
        "use crate::server::Decider;",
        "use crate::{engine::clock, server};",
        "use crate::{\n    engine::{a, b::{c, d}},\n    storage::{e, f},\n};",
        "use crate::{{engine::a, cli::b}};",
        "fn f() { let url = \"redis://a\"; crate::cli::run() }",
        "use super::super::super::limiter::Limiter;",
        "use super::super::{super::server};",
        "use crate::Limiter;",
    ] {
        assert!(!passes("store/redis/keys.rs", source), "{source}");
    }
    assert!(!passes("store/mod.rs", "use super::server;"));
}

#[test]
fn an_inner_ring_or_a_namesake_is_allowed() {
    for source in [
        "use crate::{engine::{server, x::{y, cli}}, net::storage};",
        "use super::{server::Server, super::storage};",
        "// crate::server\npub(crate) fn server(a: crate::engine::A, server: u8) {}",
    ] {
        assert!(passes("store/redis/keys.rs", source), "{source}");
    }
}

#[test]
fn the_engine_has_no_feature() {
    for source in ["#[cfg(feature = \"a\")]", "#[cfg(any(\n    test,\n    feature = \"a\"\n))]"] {
        assert!(!passes("engine/a.rs", source), "{source}");
        assert!(passes("store/a.rs", source), "{source}");
    }
    assert!(passes("engine/a.rs", "#[cfg(test)]\nconst A: &str = \"feature = b\";"));
}
