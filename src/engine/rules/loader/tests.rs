use super::*;

fn rules(domain: &str, key: &str) -> String {
    format!(
        "domain: {domain}\ndescriptors: [{{key: {key}, rate_limit: {{unit: day, requests_per_unit: 1}}}}]\n"
    )
}

fn load(loader: &mut Loader, files: &[(&str, &str)]) -> Load {
    loader.load(&Files::of(files))
}

/// A loader that has had `payments.yaml` and `search.yaml`, each with the rule `old`.
fn two_teams(options: Options) -> Loader {
    let mut loader = Loader::new(options);
    let files = [("payments.yaml", &*rules("payments", "old")), ("search.yaml", &*rules("search", "old"))];
    assert!(load(&mut loader, &files).errors.is_empty());
    loader
}

/// The rules in force, and then the broken domains. One with a `!` prevents a start.
fn outcome(load: &Load) -> String {
    let rules: Vec<_> =
        load.rules.rules().iter().map(|rule| format!("{}.{}", rule.domain, rule.path)).collect();
    let mark = |broken: &Broken| format!("{}{}", broken.domain, if broken.prevents_start { "!" } else { "" });
    assert_eq!(load.errors.is_empty(), load.broken.is_empty());
    assert!(load.broken.iter().all(|broken| !broken.errors.is_empty()));
    format!("{} | {}", rules.join(" "), load.broken.iter().map(mark).collect::<Vec<_>>().join(" "))
}

#[test]
fn whatever_is_wrong_with_one_teams_file_its_domain_stays_and_the_other_reloads() {
    let good = rules("search", "new");
    for search in [
        good.replace("day", "fortnight"),
        good.replace("descriptors", "descriptor"),
        good.replace("]", ""),
        good.replace("domain", "domian"),
        good.replace("search", "payments"),
        format!("{good}---\n{}", rules("payments", "stolen")),
        format!("{good}---\n{good}"),
        "domain: payments\n]".to_owned(),
        "\0".to_owned(),
        "# nothing".to_owned(),
        String::new(),
    ] {
        let mut loader = two_teams(Options::default());
        for key in ["new", "newer"] {
            let load =
                load(&mut loader, &[("payments.yaml", &rules("payments", key)), ("search.yaml", &search)]);
            assert_eq!(outcome(&load), format!("payments.{key} search.old | search"), "{search}");
            assert!(load.errors.lines().all(|line| line.starts_with("search.yaml")), "{}", load.errors);
        }
        assert_eq!(outcome(&load(&mut loader, &[("search.yaml", &good)])), "search.new | ");
    }
}

#[test]
fn the_place_that_bears_a_domains_name_wins() {
    let own = rules("payments", "own");
    let other = rules("payments", "other");
    for (files, expected) in [
        ([("a.yaml", &*other), ("payments.yaml", &own)], "payments.own | a.yaml"),
        ([("a/payments.yaml", &other), ("payments/x.yml", &own)], "payments.own | a/payments.yaml"),
        (
            [("teams/payments", &own), ("teams/z/payments.yaml", &other)],
            "payments.own | teams/z/payments.yaml",
        ),
        ([("a.yaml", &other), ("payments.yaml", "]")], " | a.yaml payments!"),
        ([("a.yaml", &own), ("b.yaml", &other)], " | payments!"),
        ([("payments.yaml", &own), ("payments/a.yaml", &other)], " | payments!"),
        ([("payments/a.yaml", &own), ("payments/b.yaml", &other)], "payments.own payments.other | "),
    ] {
        assert_eq!(outcome(&load(&mut Loader::new(Options::default()), &files)), expected, "{files:?}");
    }
}

#[test]
fn a_broken_file_holds_all_of_its_domains_and_only_a_new_team_prevents_a_start() {
    let mut loader = Loader::new(Options::default());
    let both = |key: &str| format!("{}---\n{}", rules("a", key), rules("b", key));
    load(&mut loader, &[("both.yaml", &both("old")), ("search/1.yaml", &rules("search", "old"))]);
    let half_broken = both("new").replacen("day", "dya", 1);
    let new_and_broken = rules("ads", "new").replace("day", "dya");
    let search = rules("search", "new");
    for (name, text, expected) in [
        ("search/2.yaml", &*new_and_broken, "a.old b.old search.new | a ads b"),
        ("ads.yaml", &new_and_broken, "a.old b.old search.new | a ads! b"),
        ("search/notes.txt", "Ask Ada.", "a.old b.old search.new | a b search"),
        ("notes.txt", "Ask Ada.", "a.old b.old search.new | a b notes!"),
    ] {
        let files = [("both.yaml", &*half_broken), ("search/1.yaml", &search), (name, text)];
        assert_eq!(outcome(&load(&mut loader, &files)), expected);
    }
}

#[test]
fn rules_may_move_to_another_file_and_merged_files_break_only_their_own_domain() {
    let mut loader = two_teams(Options { merge_domains: true, ..Options::default() });
    let payments = rules("payments", "new");
    let moved = [("payments.yaml", &*payments), ("search.yaml", ""), ("z.yaml", &rules("search", "old"))];
    assert_eq!(outcome(&load(&mut loader, &moved)), "payments.new search.old | ");

    let merged = [moved[0], moved[2], ("zz.yaml", &rules("search", "more"))];
    assert_eq!(outcome(&load(&mut loader, &merged)), "payments.new search.old search.more | ");
    let broken = [("payments.yaml", &*rules("payments", "newer")), moved[2], ("zz.yaml", "]")];
    assert_eq!(outcome(&load(&mut loader, &broken)), "payments.newer search.old search.more | search");
}

#[test]
fn a_circle_breaks_only_the_domain_that_closed_it_and_a_missing_target_none() {
    let routed = |domain: &str, key: &str, target: &str| {
        rules(domain, key)
            + &format!("requests: {{descriptors: ['{key}={{path}}'], routes: [{{path: /a, {target}}}]}}")
    };
    let mut loader = Loader::new(Options::default());
    let edge = |key| routed("edge", key, "domain: search");
    load(&mut loader, &[("edge.yaml", &edge("old")), ("search.yaml", &routed("search", "old", "cost: 2"))]);
    let back = routed("search", "new", "domain: edge");
    for key in ["old", "new"] {
        let files = [("edge.yaml", &*edge(key)), ("search.yaml", &back)];
        assert_eq!(outcome(&load(&mut loader, &files)), format!("edge.{key} search.old | search"));
        assert_eq!(outcome(&load(&mut Loader::new(Options::default()), &files)), " | edge! search!");
    }
    let alone = load(&mut loader, &[("edge.yaml", &edge("new"))]);
    assert_eq!(outcome(&alone), "edge.new | ");
    assert!(alone.warnings[&Some("edge".into())].to_string().contains("`search`, which is not defined"));
}

#[test]
fn all_or_nothing_takes_an_emptied_file_but_not_a_folder_of_parts() {
    let mut loader = two_teams(Options { all_or_nothing: true, ..Options::default() });
    let one = rules("payments", "one");
    assert_eq!(
        outcome(&load(&mut loader, &[("payments.yaml", &one), ("search.yaml", "")])),
        "payments.one | "
    );
    assert!(load(&mut loader, &[("payments.yaml", "")]).whole().is_err());
    let parts = [("payments/a.yaml", &*one), ("payments/b.yaml", &rules("payments", "two"))];
    assert!(load(&mut loader, &parts).whole().is_err());
}

#[test]
fn a_reload_parses_and_builds_only_what_has_changed() {
    let file = |team: usize, count: usize| {
        let rules: String =
            (0..count).map(|n| format!("- {{key: k{n}, descriptors: [{{key: u}}]}}\n")).collect();
        (format!("t{team}.yaml"), format!("domain: t{team}\ndescriptors:\n{rules}"))
    };
    let mut files: Vec<_> = (0..50).map(|team| file(team, 10)).collect();
    let mut loader = Loader::new(Options::default());
    let mut load = |files: &[(String, String)]| {
        loader.load(&Files::of(&files.iter().map(|(name, text)| (&**name, text)).collect::<Vec<_>>()))
    };
    let first = load(&files);
    assert_eq!(first.work, Work { files_parsed: 50, rules_built: 1_000 });
    assert!(first.rules.rules().iter().map(|rule| rule.index).eq(0..1_000));

    files[7] = file(7, 12);
    let second = load(&files);
    assert_eq!(second.work, Work { files_parsed: 1, rules_built: 24 });
    assert_eq!(second.rules.domains().filter(|domain| first.rules.shares(*domain)).count(), 49);
    let all = second.rules.rules();
    for rule in all {
        assert!(std::ptr::eq(&all[rule.index], rule));
        assert!(rule.parent().is_none_or(|parent| rule.path == format!("{},u", all[parent].path)));
    }

    // A file that stays broken costs the others' reloads nothing.
    files[8].1 += "- {key: k, rate_limit: {unit: dya}}";
    assert_eq!(load(&files).work, Work { files_parsed: 1, rules_built: 0 });
    files[9] = file(9, 1);
    assert_eq!(load(&files).work, Work { files_parsed: 1, rules_built: 2 });
}

#[test]
fn each_team_has_the_bounds_to_itself_and_its_folder_shares_them() {
    let long_paths = |domain: &str| {
        let children: String = (0..700).map(|n| format!("{{key: k{n}}},")).collect();
        format!(
            "domain: {domain}\ndescriptors: [{{key: {}, descriptors: [{children}]}}]",
            "x".repeat(100_000)
        )
    };
    let broken = |load: Load| load.broken.iter().map(|it| it.domain.to_string()).collect::<Vec<_>>();
    let mut loader = Loader::new(Options::default());
    let small = rules("c", "k");
    let files =
        [("t/1", &*long_paths("a")), ("t/2", &long_paths("b")), ("t/3", &small), ("z", &long_paths("z"))];
    assert_eq!(broken(load(&mut loader, &files)), ["b", "c"]);
    assert!(broken(load(&mut loader, &files[1..])).is_empty());
}
