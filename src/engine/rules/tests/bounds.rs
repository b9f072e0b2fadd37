//! Past a stated limit a file is refused by that limit's name, and no file panics the loader.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use super::*;

#[test]
fn nesting() {
    let nested =
        |levels| file(&[&format!("{}{}", "{key: k, descriptors: [".repeat(levels), "]}".repeat(levels))]);
    assert_eq!(load(nested(49)).rules().len(), 49);
    assert_error(nested(50_000), 3, "100 levels");

    let chain: String = (0..200).map(|n| format!(", &a{} [*a{n}]", n + 1)).collect();
    assert_error(format!("name: [&a0 x{chain}]"), 1, "100 levels");
}

#[test]
fn alias_expansion() {
    let doubling: String = (0..60).map(|n| format!(", &a{} [*a{n}, *a{n}]", n + 1)).collect();
    assert_error(format!("name: [&a0 x{doubling}]"), 1, "2000000 values");
    assert_error(format!("name: [&a {}{}]", "x".repeat(100_000), ", *a".repeat(700)), 1, "64 MiB");
}

#[test]
fn a_long_value_above_many_rules() {
    let children: String = (0..1_400).map(|n| format!("{{key: k{n}}},")).collect();
    let rule = format!("{{key: k, value: {}, descriptors: [{children}]}}", "x".repeat(100_000));
    assert_error(file(&[&rule]), 3, "128 MiB");
}

#[test]
fn regex_size() {
    let with_regex = |regex: &str| file(&[&format!("{{key: k, regex: '{regex}'}}")]);
    assert_eq!(load(with_regex("[^/]{1,1000}")).rules().len(), 1);
    assert_error(with_regex("(a{1000}){1000}"), 3, "1 MiB");
    assert_error(with_regex(".*a.{20}"), 3, "1 MiB");
    assert_error(with_regex(&"a".repeat(20_000)), 3, "16 KiB");

    let large: String = (0..101).map(|n| format!("{{key: k, regex: '{n}.{{1500}}'}},")).collect();
    assert_error(format!("domain: d\ndescriptors: [{large}]"), 2, "limited to 100");
}

#[test]
fn limits_of_one_rule() {
    let with_limits = |count| {
        let limits: String = (1..=count).map(|n| format!("{{unit: day, unit_multiplier: {n}}},")).collect();
        file(&[&format!("{{key: k, rate_limits: [{limits}]}}")])
    };
    assert_eq!(load(with_limits(32)).rules()[0].limits.len(), 32);
    assert_error(with_limits(33), 3, "32 limits");
}

const SAMPLE: &str = "domain: d\ndescriptors:\n- &a {key: é, regex: 'a+', metadata: {x: [1, \"y\"]}}\n\
                      - <<: *a\n  key: |\n    b\n  rate_limit:\n    unit: day # note\n";

const DAMAGE: &str = r#"[-:,?&*!|>'"%#\[\]{}\\ \t\r\n\u{85}\u{feff}서0]{0,3}"#;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 2_000,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_damaged_file_loads_or_gets_an_error_with_a_line(
        edits in prop::collection::vec((any::<Index>(), DAMAGE), 1..4),
        length in 1..2 * SAMPLE.len(),
    ) {
        let mut text = SAMPLE[..SAMPLE.floor_char_boundary(length)].to_owned();
        for (at, insertion) in edits {
            text.insert_str(text.floor_char_boundary(at.index(text.len())), &insertion);
        }
        if let Err(errors) = compile(&text) {
            prop_assert!(errors.to_string().contains("--> rules.yaml:"), "{errors}");
            prop_assert!(errors.lines().all(|line| !line.contains(['\n', '\r'])));
        }
    }
}

#[test]
fn metadata_nests_no_deeper_than_an_answer_can_carry() {
    let nested =
        |levels| file(&[&format!("{{key: k, metadata: {}1{}}}", "{a: ".repeat(levels), "}".repeat(levels))]);
    load(nested(24));
    assert_error(nested(25), 3, "limited to 24 levels");
}
