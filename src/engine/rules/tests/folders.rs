//! Which files are read.

use std::{
    fs,
    os::unix::{fs::symlink, net::UnixListener},
    path::{Path, PathBuf},
};

use tempfile::tempdir;

use super::*;

/// A file with one rule.
fn write(path: PathBuf, domain: &str, key: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("domain: {domain}\ndescriptors: [{{key: {key}}}]")).unwrap();
}

fn read(path: &Path) -> Files {
    Files::read(&[path.to_owned()]).unwrap()
}

fn loaded(path: &Path) -> Loaded {
    read(path).compile(Options::default()).unwrap()
}

#[test]
fn a_folder_is_read_recursively_without_dot_names_and_backups() {
    let dir = tempdir().unwrap();
    let root = dir.path().join(".my rules");
    write(root.join("b/규칙.yml"), "b", "second");
    write(root.join("a"), "a", "first");
    for name in [".a.swp", ".git/config", "a~", "#a#", "a.bak", "a.orig"] {
        write(root.join(name), "a", "left_out");
    }
    assert_eq!(paths(&loaded(&root).rules), ["first", "second"]);
    assert_eq!(paths(&loaded(&root.join("a~")).rules), ["left_out"]);
}

#[test]
fn a_config_map_is_read_once_and_its_swap_is_a_change() {
    let dir = tempdir().unwrap();
    let at = |name| dir.path().join(name);
    write(at("..v1/rules.yaml"), "d", "old");
    write(at("..v2/rules.yaml"), "d", "new");
    symlink("..v1", at("..data")).unwrap();
    symlink("..data/rules.yaml", at("rules.yaml")).unwrap();
    let before = read(dir.path()).hash();
    assert_eq!(before, read(dir.path()).hash());
    assert_eq!(paths(&loaded(dir.path()).rules), ["old"]);

    symlink("..v2", at("..data_tmp")).unwrap();
    fs::rename(at("..data_tmp"), at("..data")).unwrap();
    assert_ne!(before, read(dir.path()).hash());
    assert_eq!(paths(&loaded(dir.path()).rules), ["new"]);
}

#[test]
fn a_file_with_several_names_is_read_once() {
    let dir = tempdir().unwrap();
    let at = |name| dir.path().join(name);
    write(at("v1/rules.yaml"), "d", "k");
    symlink("v1", at("current")).unwrap();
    symlink("..", at("v1/up")).unwrap();
    let files = Files::read(&[at(""), at("v1/rules.yaml")]).unwrap();
    let Loaded { rules, warnings } = files.compile(Options::default()).unwrap();
    assert_eq!((paths(&rules), warnings.count()), (vec!["k"], 0));
}

#[test]
fn what_is_not_a_file_is_left_out_with_a_warning() {
    let dir = tempdir().unwrap();
    let at = |name| dir.path().join(name);
    write(at("rules.yaml"), "d", "k");
    symlink("gone", at("dangling")).unwrap();
    symlink("someone@host", at(".#rules.yaml")).unwrap();
    symlink("itself", at("itself")).unwrap();
    let _socket = UnixListener::bind(at("socket")).unwrap();
    let Loaded { rules, warnings } = loaded(dir.path());
    assert_eq!((paths(&rules), warnings.count()), (vec!["k"], 3), "{warnings}");
    assert_only(&Files::read(&[at("socket")]).unwrap_err(), "socket", "neither a file nor a folder");
}

#[test]
fn a_missing_folder_is_one_line_and_an_empty_one_is_no_error() {
    let dir = tempdir().unwrap();
    assert!(read(dir.path()).is_empty());
    let errors = Files::read(&[dir.path().join("config")]).unwrap_err();
    assert_only(&errors, "config", "ratelimitd init");
    assert_eq!(errors.to_string().lines().count(), 1);
}

#[test]
fn without_a_domain_a_warning_says_what_was_read_and_what_was_passed_over() {
    let dir = tempdir().unwrap();
    let at = |name| dir.path().join(name);
    fs::write(at("limits.yaml"), "# nothing yet").unwrap();
    let before = read(dir.path()).hash();
    write(at(".hidden/a.yaml"), "d", "k");
    write(at("a.yaml.bak"), "d", "k");
    assert_eq!(before, read(dir.path()).hash());

    write(at("other.yaml"), "d", "k");
    let selection = crate::engine::rules::Selection { named: Some("limits".into()), dot_files: false };
    let files = Files::read_selected(&[dir.path().into()], &selection).unwrap();
    let warnings = files.compile(Options::default()).unwrap().warnings;
    for words in [
        "no domain is defined",
        "limits.yaml;",
        ".hidden (its name starts",
        ".bak (its name is",
        "other.yaml (--rules-named",
    ] {
        assert_only(&warnings, &dir.path().display().to_string(), words);
    }
}

#[test]
fn too_many_bytes_are_refused() {
    let dir = tempdir().unwrap();
    fs::File::create(dir.path().join("huge")).unwrap().set_len(1 << 32).unwrap();
    assert_only(&Files::read(&[dir.path().into()]).unwrap_err(), "huge", "64 MiB");
}

#[test]
fn a_domain_in_two_files_needs_merging() {
    let files = Files::of(&[("a.yaml", file(&["key: a"])), ("b.yaml", file(&["key: b"]))]);
    assert_only(&files.compile(Options::default()).err().unwrap(), "b.yaml:1", "a.yaml:1");
    let merged = files.compile(Options { merge_domains: true, ..Options::default() }).unwrap().rules;
    assert_eq!((merged.domain_count(), paths(&merged)), (1, vec!["a", "b"]));

    let files = Files::of(&[("a.yaml", file(&["key: a"])), ("b.yaml", file(&["key: a"]))]);
    assert_only(
        &files.compile(Options { merge_domains: true, ..Options::default() }).err().unwrap(),
        "b.yaml:3",
        "a.yaml:3",
    );
}
