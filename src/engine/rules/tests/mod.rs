mod bounds;
mod errors;
mod example;
mod folders;
mod format;
mod literal_values;
mod manifests;
mod matching;
mod requests;

use super::{Files, Loaded, Options, Problems, Rule, RuleSet};
use crate::engine::{algorithm::Limit, descriptor::Entry};

fn compile(text: impl AsRef<[u8]>) -> Result<Loaded, Problems> {
    Files::of(&[("rules.yaml", text)]).compile(Options::default())
}

/// A file of the domain `d`, with one descriptor on each line from line 3.
fn file(descriptors: &[&str]) -> String {
    descriptors.iter().fold("domain: d\ndescriptors:\n".to_owned(), |text, rule| text + "- " + rule + "\n")
}

fn file_with_limit(fields: &str) -> String {
    file(&[&format!("{{key: k, rate_limit: {{{fields}}}}}")])
}

#[track_caller]
fn load(text: impl AsRef<[u8]>) -> RuleSet {
    match compile(text) {
        Ok(loaded) => loaded.rules,
        Err(errors) => panic!("{errors}"),
    }
}

#[track_caller]
fn assert_only(problems: &Problems, place: &str, words: &str) {
    let lines: Vec<_> = problems.lines().collect();
    let is_expected =
        matches!(&lines[..], [line] if line.contains(&format!("{place}: ")) && line.contains(words));
    assert!(is_expected, "wanted {words:?} at {place}, got {lines:#?}");
    assert!(problems.to_string().contains(place), "{problems}");
}

#[track_caller]
fn assert_error(text: impl AsRef<[u8]>, line: usize, words: &str) {
    let Err(errors) = compile(text) else { panic!("loaded, but wanted {words:?}") };
    assert_only(&errors, &format!("rules.yaml:{line}"), words);
}

/// From `key=value,key=value`.
fn entries(descriptor: impl AsRef<[u8]>) -> Vec<Entry> {
    let entry = |text: &[u8]| {
        let at = text.iter().position(|byte| *byte == b'=').unwrap();
        Entry { key: text[..at].to_vec().into(), value: text[at + 1..].to_vec().into() }
    };
    descriptor.as_ref().split(|byte| *byte == b',').map(entry).collect()
}

fn first_limit(rule: &Rule) -> &Limit {
    rule.limits[0].limit.as_ref().unwrap()
}

fn paths(set: &RuleSet) -> Vec<&str> {
    set.rules().iter().map(|rule| &*rule.path).collect()
}
