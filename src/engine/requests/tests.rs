use super::{spelling::Target, *};
use crate::engine::{
    decision::{Block, Expansion},
    descriptor::{Descriptor, notation},
    rules::{Files, Options, RuleSet},
};

/// The domain `d`, with these `requests` and no rules.
fn rules(requests: &str) -> RuleSet {
    let file = format!("domain: d\nrequests: {requests}\n");
    Files::of(&[("rules.yaml", file)]).compile(Options::default()).unwrap_or_else(|it| panic!("{it}")).rules
}

/// What becomes of a request: `exempt`, `refuse`, or each descriptor with its cost.
fn made(rules: &RuleSet, request: &Descriptor) -> String {
    let expansion = Expansion::of(rules, Block::Requests, b"d", std::slice::from_ref(request), 0).unwrap();
    let in_words = |it: &Descriptor| format!("{}:{}", notation::write(it), it.hits(0));
    match expansion.action {
        Action::Exempt => "exempt".to_owned(),
        Action::Refuse => "refuse".to_owned(),
        Action::Limit => expansion.descriptors.iter().map(in_words).collect::<Vec<_>>().join(" "),
    }
}

fn get(path: &str) -> HttpRequest {
    HttpRequest::new("GET", path)
}

#[test]
fn a_path_has_one_spelling() {
    for (sent, spelt, is_ambiguous) in [
        ("/login", "/login", false),
        ("/Login/", "/Login/", false),
        ("/%6cogin", "/login", false),
        ("/.well-known/a%40b%7e", "/.well-known/a@b~", false),
        ("/caf%c3%a9 é", "/caf%C3%A9%20%C3%A9", false),
        ("/%%36c%3f", "/%256c%3F", false),
        ("http://shop.example/login?a=/../b", "/login", false),
        ("//login", "/login", true),
        ("/a/../login", "/login", true),
        ("/a//%2e%2E/./login/.", "/login/", true),
        ("/../../login", "/login", true),
        ("/login#x", "/login", true),
        ("/a/..%2flogin", "/a/..%2Flogin", true),
        (r"/a\b", "/a%5Cb", true),
        ("/login;a", "/login;a", true),
        ("login", "/login", true),
        ("", "/", true),
    ] {
        let target = Target::read(sent.as_bytes());
        assert_eq!((str::from_utf8(&target.path), target.is_ambiguous), (Ok(spelt), is_ambiguous), "{sent}");
    }
}

#[test]
fn encoding_a_path_or_spelling_it_again_changes_nothing() {
    let pieces = ["/", "/", ".", "..", "a", "B", "%", "2", "e", "%2e", "%2F", ";", "\\", "é", "@", " "];
    let mut random = fastrand::Rng::with_seed(25);
    for _ in 0..20_000 {
        let sent: String = (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let spelt = Target::read(sent.as_bytes()).path.into_owned();
        assert_eq!(Target::read(&spelt).path, spelt, "{sent}");
        let encoded = sent.replace('a', "%61").replace('@', "%40").replace('é', "%c3%a9");
        // After a stray `%`, a letter may have been a digit of its own.
        assert!(sent.contains('%') || Target::read(encoded.as_bytes()).path == spelt, "{sent}");
        let mut segments = spelt[1..].split(|&byte| byte == b'/');
        assert!(
            segments.all(|it| it != b"." && it != b"..") && !spelt.windows(2).any(|it| it == b"//"),
            "{sent}"
        );
    }
}

#[test]
fn each_field_is_read_in_its_one_spelling() {
    let basic = |credentials: &str| get("/").header("Authorization", credentials);
    for (field, request, value) in [
        ("method", HttpRequest::new("post", "/"), "POST"),
        ("host", get("/").host("Shop.Example.:443"), "shop.example"),
        ("header.Host", get("/").host("[::1]:80"), "[::1]"),
        ("path", get("//a/%62?c=%62#d"), "/a/b?c=%62"),
        ("path_without_query", get("/a?b"), "/a"),
        ("client_ip", get("/").client_ip("192.0.2.1:80"), "192.0.2.1"),
        ("query.api_key", get("/?x&api_key=&api%5Fkey=a+%62&api_key=c"), "a b"),
        ("query.key", get("/?monkey=1"), ""),
        ("header.x-org", get("/").header("x-org", "").header("X-Org", "a").header("x-org", "b"), "a"),
        ("first_forwarded_ip", get("/").header("x-forwarded-for", "10.0.0.1:5, 10.0.0.2"), "10.0.0.1"),
        ("address.X-Ip", get("/").header("x-ip", "192.0.2.1:4433"), "192.0.2.1"),
        ("address.x-ip", get("/").header("x-ip", "2001:DB8:0::1:443"), "2001:db8::1:443"),
        ("address.x-ip", get("/").header("x-ip", "unknown"), ""),
        (
            "address.cloudfront-viewer-address",
            get("/").header("cloudfront-viewer-address", "2001:db8::1:443"),
            "2001:db8::1",
        ),
        ("jwt.sub", get("/").claim("Sub", "eve").header("jwt.sub", "eve").claim("sub", "ada"), "ada"),
        ("body.user.id", get("/").body_value("user.id", "7"), "7"),
        ("user", basic("Basic YWRhOnA="), "ada"),
        ("user", basic("basic   YWRhOnA"), "ada"),
        ("user", basic("BASIC YWRhOnB====é"), "ada"),
        ("user", basic("Basic YWRhOnB3Z"), "ada"),
        ("user", basic("Bearer YWRhOnA="), ""),
    ] {
        let expected = if value.is_empty() { String::new() } else { format!("k={value}:1") };
        assert_eq!(
            made(&rules(&format!("{{descriptors: 'k={{{field}}}'}}")), &request.0),
            expected,
            "{field}"
        );
    }
}

#[test]
fn the_first_route_that_matches_applies() {
    let rules = rules(
        "
  descriptors:
    - 'org={header.x-org}'
    - {descriptor: 'ip={client_ip}', unless: header.x-org, cost: 2}
  routes:
    - {path: [/healthz, /assets/*], exempt: true}
    - {path: /search*, cost: 5}
    - {path: /api/login, method: post, descriptors: 'login={client_ip}'}
    - {host: '*.Old.example', refuse: true}
    - {path: /v1/*, when: {body.model: [big*, huge]}, cost: 9}
    - {path: /v1/*, cost: 0}",
    );
    let login = |path| HttpRequest::new("Post", path);
    for (request, expected) in [
        (get("/healthz?full"), "exempt"),
        (get("/assets/a%40b.png"), "exempt"),
        (get("/Healthz"), "org=a:1"),
        (get("/healthz/"), "org=a:1"),
        (get("/%68ealthz"), "org=a:1"),
        (get("/assets/..%2Fsearch"), "org=a:5"),
        (get("/assets/..;/x"), "org=a:1"),
        (get(r"/assets/..\x"), "org=a:1"),
        (get("/assets/../search"), "org=a:5"),
        (get("/search/../assets/a"), "org=a:5"),
        (login("/search/../api/login"), "org=a:5 login=192.0.2.1:1"),
        (login("/api/login/..%2f..%2fapi/login"), "org=a:1 login=192.0.2.1:1"),
        (get("/v1/%2e%2e/x"), "org=a:1"),
        (get("/SEARCH/x"), "org=a:5"),
        (get("/search/..%2Fv1/x"), "org=a:5"),
        (get("/api/login"), "org=a:1"),
        (login("//api/%4Cogin/"), "org=a:1 login=192.0.2.1:1"),
        (login("/api%2flogin;x"), "org=a:1 login=192.0.2.1:1"),
        (get("/").host("A.old.example.:80"), "refuse"),
        (get("/v1/chat").body_value("model", "bigger"), "org=a:9"),
        (get("/v1").body_value("model", "Big"), "org=a:0"),
    ] {
        let request = request.client_ip("192.0.2.1").header("x-org", "a").0;
        assert_eq!(made(&rules, &request), expected, "{}", notation::write(&request));
    }
    assert_eq!(made(&rules, &get("/search").client_ip("192.0.2.1").0), "ip=192.0.2.1:2");

    let search = get("/search").header("x-org", "a,ip=b").0;
    assert_eq!(made(&rules, &search), r"org=a\,ip=b:5");
    assert_eq!(made(&rules, &search.clone().with_hits(0)), r"org=a\,ip=b:0");
    assert_eq!(made(&rules, &search.with_refund(2)), r"org=a\,ip=b:-10");
}

#[test]
fn the_index_finds_the_route_that_trying_each_finds() {
    let mut random = fastrand::Rng::with_seed(26);
    let word = |random: &mut fastrand::Rng, pieces: &[&str]| -> String {
        (0..random.usize(1..4)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    };
    let mut matched = 0;
    for _ in 0..20 {
        let routes: Vec<_> = (0..30)
            .map(|_| {
                let path = format!("path: ['/{}', /c/]", word(&mut random, &["a", "B", "/", "*", "ab"]));
                let host = format!("host: '{}'", word(&mut random, &["a", "b", "*"]));
                let when = format!("when: {{jwt.a: '{}'}}", word(&mut random, &["a", "b", "*"]));
                let all = [path, host, when, "exempt: true".to_owned()];
                format!(
                    "{{{}}}",
                    all.into_iter().filter(|_| random.u8(..4) > 0).collect::<Vec<_>>().join(", ")
                )
            })
            .collect();
        let all = rules(&format!("{{routes: [{}]}}", routes.join(", ")));
        let each: Vec<_> = routes.iter().map(|route| rules(&format!("{{routes: [{route}]}}"))).collect();
        for _ in 0..100 {
            let request = get(&format!("/{}", word(&mut random, &["a", "A", "b", "c", "/"])))
                .host(word(&mut random, &["a", "b"]))
                .claim("a", word(&mut random, &["a", "b", ""]));
            let route_in = |rules: &RuleSet| {
                let requests = rules.domain(b"d")?.requests()?;
                Some(
                    requests
                        .apply(&request.0, 0, rules.domain(b"d").unwrap(), &mut Vec::new())
                        .unwrap()
                        .route?
                        .name
                        .clone(),
                )
            };
            let expected = each.iter().find_map(route_in);
            matched += usize::from(expected.is_some());
            assert_eq!(route_in(&all), expected, "{}", notation::write(&request.0));
        }
    }
    assert!(matched > 1_000, "{matched}");
}

#[test]
fn a_gateway_is_out_of_date_if_its_list_lacks_a_field_that_is_needed() {
    let rules =
        rules("{descriptors: ['a={user}{query.q}', 'b={jwt.sub}'], routes: [{when: {header.X-Org: a}}]}");
    let requests = rules.domain(b"d").unwrap().requests().unwrap();
    let whole = "method,host,path,remote_address,header.authorization,header.x-org,jwt.sub";
    assert_eq!(requests.field_list(), whole);
    for (list, lacking) in [
        (whole, ""),
        ("*", ""),
        ("jwt.sub, header.X-Org,path,header.authorization,header.other", ""),
        ("path,header.authorization,jwt.Sub", "header.x-org jwt.sub"),
    ] {
        let not_sent: Vec<_> = requests.fields_not_sent(&Descriptor::new([(REQUEST_KEY, list)])).collect();
        assert_eq!(not_sent.join(" "), lacking, "{list}");
    }
}
