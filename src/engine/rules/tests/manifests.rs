//! Rules in a ConfigMap.

use super::*;

const OTHERS: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: limits}
---
apiVersion: v1
kind: ConfigMap
data:
  LOG_LEVEL: debug
  template: '{{ not: [yaml'
  login.yaml: |
    domain: shop.example
    port: 80
  envoy.yaml: |
    filter:
      domain: shop
      descriptors: []
---
";

/// The first entry starts on line 5.
fn config_map(entries: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: limits}}\ndata:\n{entries}")
}

fn block(name: &str, text: &str) -> String {
    text.lines().fold(format!("  {name}: |\n"), |entry, line| entry + "    " + line + "\n")
}

#[test]
fn rules_are_found_among_other_manifests_with_the_lines_of_the_file() {
    let entries = block("a.yaml", &file(&["key: a"]))
        + &block("b", "\ndomain: e\n---\ndomain: f\ndescriptors: [key: b]");
    let text = OTHERS.to_owned() + &config_map(&entries);
    for text in [
        text.clone(),
        text.replace('\n', "\r\n"),
        format!("\u{feff}{}", text.trim_end()),
        text.replace("limits", "규칙"),
    ] {
        let Loaded { rules, warnings } = compile(&text).unwrap();
        let lines: Vec<_> = rules.rules().iter().map(|rule| rule.location.line.unwrap()).collect();
        assert_eq!((rules.domain_count(), lines, warnings.count()), (3, vec![25, 31], 0));
    }
}

#[test]
fn mistakes_are_shown_where_they_are_in_the_file() {
    let unknown_field = config_map(&block("a.yaml", &file(&["key: a", "kye: b"])));
    assert_error(&unknown_field, 9, "unknown field `kye`");
    assert!(compile(&unknown_field).err().unwrap().to_string().contains("rules.yaml:9:7"));
    assert_error(config_map(&block("a.yaml", "domain: d\ndescriptor: []")), 7, "did you mean `descriptors`");
    assert_error(config_map(&block("a.yaml", "domain: d\ndescriptors: [\n  'a' 'b'\n]")), 8, "from line 7");
    assert_error(config_map("  a.yaml:\n    domain: d"), 5, "must be text");

    let twice =
        block("a.yaml", &file(&["kye: a"])) + &block("b.yaml", &file(&["kye: a"]).replace(": d", ": e"));
    assert_eq!(compile(config_map(&twice)).err().unwrap().count(), 2);
}

#[test]
fn what_kubectl_prints_is_read_too() {
    let text = r#"{"kind": "List", "items": [
        {"kind": "ConfigMap", "data": {
            "a.yaml": "domain: d\ndescriptors:\n- key: a"}}]}"#;
    assert_eq!(load(text).rules()[0].location.line, Some(3));
}

#[test]
fn an_entry_beside_the_rules_that_the_service_would_refuse_gets_a_warning() {
    let text =
        config_map(&(block("a.yaml", "domain: d") + &block("empty", "# none") + &block("README", "Hello")));
    assert_only(&compile(text).unwrap().warnings, "rules.yaml:9", "`README` holds no rules");
}

#[test]
fn manifests_without_any_rules_are_an_error() {
    assert_only(&compile(OTHERS).err().unwrap(), "rules.yaml", "no ConfigMap in it holds rules");
    assert!(Files::of(&[("a", OTHERS), ("b", "domain: d")]).compile(Options::default()).is_ok());
}
