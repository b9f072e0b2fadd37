use super::*;

const RULES: &str = "
descriptors:
  - key: org
    rate_limit: {name: burst, unit: second, requests_per_unit: 2, algorithm: token_bucket, burst: 10}
    plans: {tiny: [{unit: day, requests_per_unit: 4}]}
";

/// The block is on line 2.
fn with_requests(block: &str, rules: &str) -> String {
    format!("domain: d\nrequests: {block}{rules}")
}

fn with_routes(routes: &str) -> String {
    with_requests(&format!("{{descriptors: 'org={{header.x-org}}', routes: [{routes}]}}"), RULES)
}

fn warnings(text: &str) -> Problems {
    compile(text).unwrap_or_else(|errors| panic!("{errors}")).warnings
}

#[test]
fn a_mistake_in_a_descriptor_is_named() {
    for (descriptors, words) in [
        ("[]", "has no `descriptors` and no `routes`"),
        ("'a={remote_address}'", "is `client_ip`"),
        ("'a={headers.x}'", "header.NAME"),
        ("'a={status}'", "has no field `status`"),
        ("'a={jwt.}'", "no field's name"),
        ("'a={response.status}'", "only after the response"),
        ("'ratelimitd.lease={header.a}'", "reserved"),
        ("[a=b,c=d]", "this comma ends the descriptor"),
        ("[{descriptor: a=b,c=d}]", "in quotes"),
        ("[{key: user}]", "this is a rule"),
        ("[{cost: 1}]", "has no `descriptor`"),
        ("[{descriptor: 'a={user}', unless: user}]", "which `unless` rules out"),
        ("[{descriptor: a=b, unless: x-org}]", "has no field `x-org`"),
        ("[{descriptor: a=b, cost: 2, estimate: 5}]", "needs no `estimate`"),
        ("[{descriptor: a=b, estimate: {response.body.n: 1}}]", "only after the response"),
        ("[{descriptor: a=b, cost: {response.usage: 1}}]", "response.body.PATH"),
        ("[{descriptor: a=b, cost: {body.n: -1}}]", "out of range"),
        ("[{descriptor: a=b, cost: {body.n: nan}}]", "out of range"),
        ("[{descriptor: a=b, cost: {body: {n: 1}}}]", "whole path as one key"),
        ("[{descriptor: a=b, cost: {}}]", "from 1 to 16 fields"),
    ] {
        assert_error(with_requests(&format!("{{descriptors: {descriptors}}}"), RULES), 2, words);
    }
}

#[test]
fn a_mistake_in_a_route_is_named() {
    for (route, words) in [
        ("{path: , exempt: true}", "`path` is empty"),
        ("{host: [a, ''], exempt: true}", "`host` is empty"),
        ("{when: {jwt.a: }, exempt: true}", "`jwt.a` is empty"),
        ("{when: , exempt: true}", "must be a map"),
        ("{path: login}", "starts with neither"),
        ("{path: '/a?b=c'}", "query.NAME"),
        ("{path: '/a, /b'}", "as a list"),
        ("{method: 'GET, POST'}", "is not a method"),
        ("{host: 'shop.example:443'}", "no scheme or port"),
        ("{when: {path: /a}}", "write `path` beside `when`"),
        ("{exempt: true, cost: 2}", "does not go with"),
        ("{refuse: true, descriptors: a=b}", "does not go with"),
        ("{cost: -1}", "a whole number"),
        ("{cost: 1e30}", "out of range"),
        ("{paths: /a}", "did you mean `path`"),
        ("{domain: }", "`domain` is empty"),
        ("{domain: [a, b]}", "give one name"),
        ("{domain: payments, exempt: true}", "does not go with"),
    ] {
        assert_error(with_routes(route), 2, words);
    }
}

#[test]
fn sizes_and_numbers_are_limited() {
    let times =
        |count: usize, item: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(item)).join(", ");
    assert_error(with_routes(&times(10_001, &|_| "{}".into())), 2, "limited to 10000 routes");
    assert_error(
        with_routes(&times(128, &|n| format!("{{when: {{jwt.a{n}: b}}}}"))),
        2,
        "limited to 128 fields",
    );
    assert_error(
        with_routes(&format!("{{descriptors: [{}]}}", times(65, &|n| format!("a={n}")))),
        2,
        "to 64",
    );
    assert_error(with_routes(&format!("{{path: /{}}}", "a".repeat(4_096))), 2, "limited to 4096 bytes");
}

#[test]
fn routes_that_do_not_fit_the_rules_or_each_other_get_a_warning() {
    for (routes, words) in [
        ("{path: /a, cost: 11}", "a cost of 11 can never fit the limit `burst` of the rule `org`"),
        ("{path: /a, cost: 5}", "in the plan `tiny`"),
        ("{path: /a, descriptors: 'orgs={user}'}", "can reach no rule"),
        ("{path: /a, descriptors: 'org={header.x-org}'}", "charged for both"),
        ("{path: /a/*}, {path: [/A/b, /a/c*], method: GET}", "never reached: `path /a/*` comes first"),
        ("{path: '/users/{id}'}", "placeholder"),
        ("{when: {client_ip: 10.0.0.0/8}}", "looks like a network"),
    ] {
        assert_only(&warnings(&with_routes(routes)), "rules.yaml:2", words);
    }
    let sound = "{path: /a/*, exempt: true}, {path: /a/*, refuse: true}, {path: /b, method: GET}, {path: /b, cost: 4}";
    assert_eq!(warnings(&with_routes(sound)).to_string(), "");
}

#[test]
fn templates_and_rules_that_miss_each_other_get_a_warning() {
    let rules = "
descriptors:
  - key: tier
    value: free
    descriptors:
      - {key: path, value: /login, rate_limit: {unit: day, requests_per_unit: 2}}";
    let check = |block: &str, rules: &str| warnings(&with_requests(block, rules)).lines().collect::<Vec<_>>();
    for (template, words) in [
        ("tier=paid,path={path}", "can reach no rule"),
        ("tier=free,path=/api{path}", "can reach no rule"),
        ("path={path},tier=free", "can reach no rule"),
        ("tier={jwt.tier}", "stops short, at the rule `tier=free`"),
    ] {
        let lines = check(&format!("{{descriptors: '{template}'}}"), rules);
        let unreached = "rules.yaml:7: no request can reach the rule `tier=free,path=/login`";
        assert!(matches!(&lines[..], [a, b] if a.contains(words) && b.starts_with(unreached)), "{lines:?}");
    }
    let block = "{descriptors: 'tier=f{jwt.tier},path={path}', routes: [{path: /search, cost: 5}]}";
    assert_eq!(check(block, rules), [""; 0]);
    assert!(check(&block.replace("/search", "/Log*"), rules)[0].contains("can never fit"));
    assert!(check(block, &rules.replace("/login", "/%6cogin"))[0].contains("write the value as `/login`"));
}
