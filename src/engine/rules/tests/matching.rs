//! Which rule a descriptor reaches, and whom it is counted as.

use super::*;
use crate::engine::descriptor::Pooling;

/// Each case is a descriptor and the path of its rule, which is empty if it has none.
#[track_caller]
fn assert_reaches(descriptors: &[&str], cases: &[(impl AsRef<[u8]>, &str)]) {
    let set = load(file(descriptors));
    for (descriptor, path) in cases {
        let entries = entries(descriptor);
        let found = set.domain(b"d").unwrap().find(&entries).map_or("", |found| &found.rule.path);
        assert_eq!(found, *path, "{entries:?}");
    }
}

#[track_caller]
fn assert_counts_as(rule: &str, descriptor: &str, expected: &[(&str, Pooling)]) {
    let set = load(file(&[rule]));
    let entries = entries(descriptor);
    let subject = set.domain(b"d").unwrap().find(&entries).unwrap().subject;
    let parts: Vec<_> =
        subject.iter().map(|part| (str::from_utf8(&part.value).unwrap(), part.pooling)).collect();
    assert_eq!(parts, expected);
}

#[test]
fn exact_then_longest_network_then_first_pattern_then_any() {
    let rules = [
        "{key: k}",
        "{key: k, regex: '.*\\.7'}",
        "{key: k, value: '1*'}",
        "{key: k, value: '11*'}",
        "{key: k, cidr: 10.0.0.0/8}",
        "{key: k, cidr: 10.1.0.0/16}",
        "{key: k, value: 10.1.0.9}",
        "{key: k, value: 20.0.0.0/8}",
    ];
    let cases = [
        ("k=10.1.0.9", "k=10.1.0.9"),
        ("k=10.1.0.7", "k@10.1.0.0/16"),
        ("k=10.2.0.7", "k@10.0.0.0/8"),
        ("k=11.0.0.7", "k~.*\\.7"),
        ("k=11.0.0.1", "k=1*"),
        ("k=20.0.0.1", "k"),
        ("k=20.0.0.0/8", "k=20.0.0.0/8"),
        ("k=", "k"),
        ("K=1", ""),
    ];
    assert_reaches(&rules, &cases);
}

#[test]
fn depth_and_order_must_match_and_there_is_no_backtracking() {
    let rules = ["{key: p, descriptors: [{key: u}]}", "{key: p, value: cart, descriptors: [{key: t}]}"];
    let cases = [
        ("p=x", "p"),
        ("p=x,u=a", "p,u"),
        ("p=cart,t=a", "p=cart,t"),
        ("p=cart,u=a", ""),
        ("u=a,p=x", ""),
        ("p=x,u=a,more=1", ""),
    ];
    assert_reaches(&rules, &cases);
    let set = load(file(&rules));
    assert!(set.domain(b"d").unwrap().find(&[]).is_none());
    assert!(set.domain(b"D").is_none());
}

#[test]
fn keys_are_literal_and_apart_from_values() {
    let rules = ["{key: a_b}", "{key: c, value: '*'}", "{key: 'd*'}"];
    assert_reaches(&rules, &[("a=b", ""), ("c_x=1", ""), ("dx=1", ""), ("d*=1", "d*"), ("c=", "c=*")]);
}

#[test]
fn the_parts_of_a_pattern_never_overlap() {
    let rules = ["{key: a, value: ab*ba}", "{key: b, value: '*x**y*y'}"];
    let cases =
        [("a=aba", ""), ("a=abba", "a=ab*ba"), ("b=xy", ""), ("b=yxy", ""), ("b=1x2y3y", "b=*x**y*y")];
    assert_reaches(&rules, &cases);
}

#[test]
fn a_regex_matches_the_whole_value_as_bytes() {
    let rules =
        ["{key: a, regex: 'x|xy'}", "{key: b, regex: '서울+/.[^/]'}", "{key: c, regex: '(?x) a b # note'}"];
    let cases: [(&[u8], _); 8] = [
        (b"a=xy", "a~x|xy"),
        (b"a=xz", ""),
        (b"a=zxy", ""),
        (b"a=x\n", ""),
        ("b=서울울/ab".as_bytes(), "b~서울+/.[^/]"),
        (b"b=\xec\x84\x9c\xec\x9a\xb8/\xff\xfe", "b~서울+/.[^/]"),
        ("b=서울/\n\n".as_bytes(), "b~서울+/.[^/]"),
        (b"c=ab", "c~(?x) a b # note"),
    ];
    assert_reaches(&rules, &cases);
}

#[test]
fn a_mapped_address_matches_by_either_spelling() {
    let rules = [
        "{key: k, value: 1.1.1.1}",
        "{key: k, value: '::ffff:2.2.2.2'}",
        "{key: k, value: '3.*'}",
        "{key: k, value: '::ffff:4.*'}",
        "{key: k, cidr: 5.0.0.0/8}",
        "{key: k, cidr: '::ffff:6.0.0.0/104'}",
    ];
    let cases = [
        ("k=::ffff:1.1.1.1", "k=1.1.1.1"),
        ("k=0:0:0:0:0:FFFF:101:101", "k=1.1.1.1"),
        ("k=::ffff:2.2.2.2", "k=::ffff:2.2.2.2"),
        ("k=::ffff:3.3.3.3", "k=3.*"),
        ("k=::ffff:4.4.4.4", "k=::ffff:4.*"),
        ("k=::ffff:5.5.5.5", "k@5.0.0.0/8"),
        ("k=6.6.6.6", "k@6.0.0.0/8"),
        ("k=::5.5.5.5", ""),
    ];
    assert_reaches(&rules, &cases);
}

#[test]
fn one_address_has_one_subject() {
    assert_counts_as("{key: k}", "k=::ffff:1.2.3.4", &[("1.2.3.4", Pooling::None)]);
    assert_counts_as("{key: k, cidr: '::/0'}", "k=2001:DB8:0::7", &[("2001:db8::7", Pooling::None)]);
    let mapped = entries("k=::ffff:1.2.3.4");
    let plain = entries("k=1.2.3.4");
    let set = load(file(&["{key: k}"]));
    let domain = set.domain(b"d").unwrap();
    assert_eq!(domain.plain_subject(&mapped), domain.plain_subject(&plain));
}

#[test]
fn prefixes_pool_addresses_of_their_own_family() {
    let rule = "{key: k, ipv6_prefix: 64}";
    assert_counts_as(rule, "k=2001:db8:0:1:ffff::2", &[("2001:db8:0:1::/64", Pooling::Network)]);
    assert_counts_as(rule, "k=::ffff:1.2.3.4", &[("1.2.3.4", Pooling::None)]);
    assert_counts_as(rule, "k=2001:db8:0:1::/64", &[("2001:db8:0:1::/64", Pooling::None)]);
    assert_counts_as("{key: k, ipv4_prefix: 24}", "k=::ffff:1.2.3.4", &[("1.2.3.0/24", Pooling::Network)]);
}

#[test]
fn a_clients_address_is_counted_by_its_64_unless_the_rule_says_otherwise() {
    let network = |text| [(text, Pooling::Network)];
    let call = "remote_address=2001:db8::7:1";
    assert_counts_as("{key: remote_address}", call, &network("2001:db8::/64"));
    assert_counts_as("{key: remote_address, ipv6_prefix: 128}", call, &network("2001:db8::7:1/128"));
    assert_counts_as("{key: remote_address, cidr: '2001:db8::/32'}", call, &network("2001:db8::/64"));
    assert_counts_as("{key: remote_address, cidr: '2001:db8::7:0/112'}", call, &network("2001:db8::7:0/112"));
    assert_counts_as(
        "{key: remote_address, value: '2001:db8::7:1'}",
        call,
        &[("2001:db8::7:1", Pooling::None)],
    );
    assert_counts_as(
        "{key: remote_address}",
        "remote_address=64:ff9b::102:304",
        &[("1.2.3.4", Pooling::None)],
    );
    assert_counts_as("{key: k, ipv4_prefix: 24}", "k=64:ff9b::1.2.3.4", &network("1.2.3.0/24"));

    for block in ["forward_auth", "requests"] {
        let templates = "['a={client_ip}', 'b={address.cf-connecting-ip}', 'c={header.x-c}']";
        let set = load(format!(
            "{{domain: d, {block}: {{descriptors: {templates}}}, descriptors: [{{key: a}}, {{key: b}}, {{key: c}}]}}"
        ));
        let prefixes: Vec<_> = set.rules().iter().map(|rule| rule.prefixes.ipv6).collect();
        assert_eq!(prefixes, [Some(64), Some(64), None], "{block}");
    }
}

#[test]
fn share_threshold_pools_its_own_level_only() {
    let shared = |matcher| format!("{{key: k, {matcher}, share_threshold: true, descriptors: [{{key: u}}]}}");
    let user = ("a", Pooling::None);
    assert_counts_as(&shared("value: 1*"), "k=12,u=a", &[("1*", Pooling::Pattern), user]);
    assert_counts_as(&shared("regex: 1."), "k=12,u=a", &[("1.", Pooling::Regex), user]);
    let networks = ("1.0.0.0/8,::1/128", Pooling::Cidr);
    assert_counts_as(&shared("cidr: ['::1', 1.0.0.0/8]"), "k=1.2.3.4,u=a", &[networks, user]);
    assert_counts_as("{key: k, value: 1*}", "k=12", &[("12", Pooling::None)]);
}
