//! The example rules, saved in the ways that people really save files.

use serde_json::{Value, json};

use crate::{
    decisions::scenario::descriptor,
    support::{process::run, project_file, ratelimitd, replay, temp_dir, write_file},
};

/// Two calls to each example rule: one that fits, and one that only `unlimited` admits.
fn calls(domain: &str, login: &str) -> Vec<Value> {
    let login = format!("endpoint={login}");
    let descriptors = [
        "generic_key=everyone",
        "user=ada",
        &login,
        "endpoint=reads",
        "endpoint=export",
        "region=us",
        "region=eu",
        "tier=free>user=ada",
        "tier=pro>user=ada",
        "tier=internal>user=ada",
        "remote_address=192.0.2.1",
    ];
    let descriptors: Value = descriptors.into_iter().map(descriptor).collect();
    let call = |hits: u32| json!({"time": "2030-01-03T00:00:00Z", "domain": domain, "descriptors": descriptors, "hitsAddend": hits});
    vec![call(1), call(50_000)]
}

fn decide(file: &str, text: &str, calls: &[Value]) -> Vec<Value> {
    let folder = temp_dir();
    let path = folder.path().join(file);
    write_file(&path, text);
    run(ratelimitd().arg("check").arg(&path), "").success();
    replay::decisions(path.parent().unwrap(), calls, &[])
}

#[test]
fn they_load_and_decide_the_same() {
    let (clean, usual_calls) = (project_file("config/example.yaml"), calls("example", "login"));
    let expected = decide("example.yaml", &clean, &usual_calls);
    let refusals = |answer: &Value| answer["statuses"].to_string().matches("OVER_LIMIT").count();
    assert_eq!(expected.iter().map(refusals).collect::<Vec<_>>(), [0, 10]);

    let crlf = clean.replace('\n', "\r\n");
    for (file, text) in [
        ("crlf.yaml", crlf.clone()),
        ("cr.yaml", clean.replace('\n', "\r")),
        ("bom.yaml", format!("\u{feff}{clean}")),
        ("no-final-newline.yaml", clean.trim_end().to_owned()),
        ("NOTEPAD.YML", format!("\u{feff}{}", crlf.trim_end())),
        ("trailing-spaces.yaml", clean.replace('\n', "  \n")),
        ("markers.yaml", format!("---\n{clean}\n---\n")),
        ("comments.yaml", clean.replace("# ", "# 제한 حدود όρια 🚦 ")),
        ("My Rules (copy)/rate limits.yaml", clean.clone()),
        ("규칙/правила.yaml", clean.clone()),
    ] {
        assert_eq!(decide(file, &text, &usual_calls), expected, "{file}");
    }

    let translated = clean.replace("domain: example", "domain: 例え").replace("value: login", "value: вход");
    assert_eq!(decide("example.yaml", &translated, &calls("例え", "вход")), expected);
}
