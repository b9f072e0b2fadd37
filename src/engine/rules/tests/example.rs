//! The files in `config/`.

use super::*;
use crate::engine::{algorithm::Algorithm, rules::schema};

const EXAMPLE: &str = include_str!("../../../../config/example.yaml");

#[test]
fn the_example_uses_every_algorithm_and_draws_no_warning() {
    let Loaded { rules, warnings } = compile(EXAMPLE).unwrap();
    assert!(warnings.is_empty(), "{warnings}");
    let limits: Vec<_> = rules.rules().iter().flat_map(|rule| &rule.limits).flat_map(|l| &l.limit).collect();
    assert!(Algorithm::ALL.iter().all(|algorithm| limits.iter().any(|limit| limit.algorithm == *algorithm)));
}

#[test]
fn the_example_is_the_same_however_it_was_saved() {
    let read = |text: &str| format!("{:?}", load(text).rules());
    let saved = [
        EXAMPLE.replace('\n', "\r\n"),
        EXAMPLE.replace('\n', "\r"),
        EXAMPLE.replace('\n', "  \n"),
        EXAMPLE.replace("# Per", "# 規則 правило"),
        format!("\u{feff}{EXAMPLE}"),
        EXAMPLE.trim_end().to_owned(),
    ];
    for text in saved {
        assert_eq!(read(&text), read(EXAMPLE));
    }
}

#[test]
fn the_committed_schema_is_current() {
    let is_current = include_str!("../../../../config/.schema.json") == schema();
    assert!(is_current, "run `rm config/.schema.json && cargo run -- init`");
}
