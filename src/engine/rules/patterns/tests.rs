use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::engine::{
    descriptor::Entry,
    rules::{Files, Matcher, Options, RuleSet, regexes::Regexes},
};

/// Each is a field such as `regex: 'a+'`.
fn load(matchers: impl IntoIterator<Item = String>) -> RuleSet {
    let rules: String = matchers.into_iter().map(|matcher| format!("- {{key: k, {matcher}}}\n")).collect();
    let files = Files::of(&[("rules.yaml", format!("domain: d\ndescriptors:\n{rules}"))]);
    files.compile(Options::default()).unwrap_or_else(|problems| panic!("{problems}")).rules
}

fn reached(set: &RuleSet, value: &[u8]) -> Option<usize> {
    let entries = [Entry { key: "k".into(), value: value.to_vec().into() }];
    set.domain(b"d").unwrap().find(&entries).map(|found| found.rule.index)
}

fn first_in_order(set: &RuleSet, value: &[u8]) -> Option<usize> {
    set.rules().iter().position(|rule| rule.matcher.covers(value))
}

fn pieces(random: &mut Rng, from: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| from[random.usize(..from.len())]).collect()
}

const TEXT: [&str; 6] = ["a", "b", "B", "/", "1", "ab"];
const REGEX: [&str; 20] = [
    "a",
    "b",
    "B",
    "/",
    "1",
    "ab",
    ".*",
    ".*",
    ".",
    "[^/]+",
    "[0-9]*",
    "(a|b/|)",
    "(ab|1.*|(B|/a)b)",
    "(?i:ab)",
    "b?",
    r"\b",
    r"\B",
    "^",
    "$",
    "(?m:$)",
];

/// Some that have nothing in common, or many that differ in one literal.
fn random_matchers(random: &mut Rng) -> Vec<String> {
    let is_regex = random.bool();
    let flag = if random.u8(..4) == 0 { "(?i)" } else { "" };
    let part = |random: &mut Rng| match is_regex {
        true => pieces(random, &REGEX, 3),
        false => pieces(random, &["a", "b", "/", "1", "*", "*"], 3),
    };
    let frame = [part(random), part(random)];
    let is_family = random.bool();
    let gaps = if is_regex { [".*", "[^/]*", r".*\b"] } else { ["*"; 3] };
    let [left, right] = [(); 2].map(|()| gaps[random.usize(..3)]);
    let one = |_| {
        let middle = pieces(random, &TEXT, 4) + TEXT[random.usize(..TEXT.len())];
        let text = match is_family {
            true => format!("{}{left}{middle}{right}{}", frame[0], frame[1]),
            false => format!("{}{middle}{}", part(random), part(random)),
        };
        match is_regex {
            true if !is_family && random.u8(..8) == 0 => format!("regex: '{flag}{}|[ab]{{5}}'", part(random)),
            true => format!("regex: '{flag}{text}'"),
            false if text.contains('*') => format!("value: '{text}'"),
            false => format!("value: '{text}*'"),
        }
    };
    (0..if is_family { 60 } else { 15 }).map(one).collect()
}

#[test]
fn the_result_is_that_of_trying_each_in_order() {
    let mut matched = 0;
    let mut unmatched = 0;
    let mut by_family = 0;
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let distinct: BTreeSet<_> = (0..random.usize(1..4)).flat_map(|_| random_matchers(random)).collect();
        let mut matchers = Vec::from_iter(distinct);
        random.shuffle(&mut matchers);
        let set = load(matchers);
        let matchers: Vec<&Matcher> = set.rules().iter().map(|rule| &rule.matcher).collect();
        let index = PatternIndex::new(matchers.iter().copied(), &mut Regexes::default()).unwrap();
        for _ in 0..150 {
            let most = [4, 10, 40, 200][random.usize(..4)];
            let value = pieces(random, &["a", "b", "A", "B", "/", "1", "ab", "\n", "é"], most).into_bytes();
            let expected = first_in_order(&set, &value);
            assert_eq!(reached(&set, &value), expected, "seed {seed}, {}", value.escape_ascii());
            *if expected.is_some() { &mut matched } else { &mut unmatched } += 1;

            // Few values make enough candidates fail, so each family is also asked directly.
            for (number, family) in index.families.iter().enumerate() {
                let candidates = index.literals.iter().flat_map(|literal| &literal.candidates);
                let members =
                    candidates.filter(|it| it.family == Some(number as u32)).map(|it| it.position as usize);
                let expected = members.filter(|&position| matchers[position].covers(&value)).min();
                let found = family.first_to_cover(&value);
                // A regex with choices may cover the value by one that is not in the family.
                let has_choices = expected.is_some_and(|position| matchers[position].text().contains('|'));
                assert!(found == expected || has_choices, "seed {seed}, {}", value.escape_ascii());
                assert!(found.is_none_or(|position| matchers[position].covers(&value)), "seed {seed}");
                by_family += usize::from(found.is_some());
            }
        }
    }
    assert!(matched > 1_000 && unmatched > 1_000 && by_family > 200, "{matched} {unmatched} {by_family}");
}

#[test]
fn few_patterns_are_tried_even_on_a_value_that_has_the_literals_of_all() {
    const COUNT: usize = 150;
    let long = "x".repeat(100);
    let shapes = [
        ("regex: '^/api/v1/tenant#/.*'", "/api/v1/tenant#/orders"),
        ("regex: '/users/[0-9]+/item#'", "/users/7/item#"),
        ("regex: '(?i).*/item#/[0-9]+'", "/a/ITEM#/7"),
        ("regex: '/(shop#|store#)/.*'", "/store#/a"),
        ("regex: '.*/item#/.*[0-9]'", "/item#/a7"),
        ("value: 'prefix#-*'", "prefix#-a"),
        ("value: '*.suffix#'", "a.suffix#"),
        ("value: 'a*b#-*c'", "a-b#-c"),
        (&format!("value: '{long}#-{long}*{long}'"), &format!("{long}#-{long}-{long}")),
    ];
    for (matcher, value) in shapes {
        let numbered = |text: &str, number: usize| text.replace('#', &number.to_string());
        let set = load((0..COUNT).map(|number| numbered(matcher, number)));
        let matchers = || set.rules().iter().map(|rule| &rule.matcher);
        let index = PatternIndex::new(matchers(), &mut Regexes::default()).unwrap();
        let all: String = (0..COUNT).map(|number| numbered(value, number) + "!").collect();
        let last = numbered(value, COUNT - 1);
        assert_eq!(reached(&set, last.as_bytes()), Some(COUNT - 1), "{matcher}");
        for (value, most) in [(numbered(value, COUNT), 0), (all.clone() + &last, 12), (all, 12), (last, 1)] {
            let mut tried = 0;
            let found = index.first_to_cover(value.as_bytes(), |position| {
                tried += 1;
                set.rules()[position].matcher.covers(value.as_bytes())
            });
            assert_eq!(found, first_in_order(&set, value.as_bytes()), "{matcher}");
            assert!(tried <= most, "{matcher}: {tried} were tried");
        }
    }
}

#[test]
fn two_common_literals_together_find_one_pattern() {
    let set =
        load((0..400).map(|number| format!("value: '/service{}/*/method{}'", number / 20, number % 20)));
    let index =
        PatternIndex::new(set.rules().iter().map(|rule| &rule.matcher), &mut Regexes::default()).unwrap();
    assert_eq!(index.first_to_cover(b"/service3/a/method17", |_| true), Some(77));
}

#[test]
fn either_spelling_of_a_mapped_address_can_come_first() {
    let others = (0..MIN_INDEXED).map(|number| format!("value: 'other{number}*'"));
    let set = load(others.chain(["1.*", "::ffff:*", "2.*"].map(|text| format!("value: '{text}'"))));
    assert_eq!(reached(&set, b"::ffff:1.0.0.1"), Some(MIN_INDEXED));
    assert_eq!(reached(&set, b"::ffff:2.0.0.1"), Some(MIN_INDEXED + 1));
}
