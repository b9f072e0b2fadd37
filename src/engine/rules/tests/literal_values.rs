//! A `value` that looks like a regex or a network.

use super::*;

fn warnings(key: &str, value: &str) -> Problems {
    compile(file(&[&format!("{{key: {key}, value: '{value}'}}")])).unwrap().warnings
}

#[test]
fn it_loads_with_a_warning_that_names_the_right_field() {
    let regexes = r"^/cart /cart$ /api/.* /api.* .*bot.* /u/[0-9]+ /u/\d+ /(a|b) /a|/b /a/[^/]+ a\.example /f/.+ GET|POST";
    for regex in regexes.split(' ') {
        assert_only(&warnings("path", regex), "rules.yaml:3", "`regex`");
    }
    for network in ["10.0.0.0/8", "2001:db8::/32", "10.0.0.0/8, 192.0.2.1"] {
        assert_only(&warnings("remote_address", network), "rules.yaml:3", "`cidr`");
    }
}

#[test]
fn text_that_envoy_may_really_send_gets_none() {
    let values = r"/api/* *.shop.example 10.0.* api.* 192.0.2.1 [::1]:80 /a?ids[]=1 outbound|80||shop CORP\dana PC1$ a+b@c.d";
    for value in values.split(' ').chain(["Mozilla/5.0 (X11; Linux)"]) {
        assert!(warnings("k", value).is_empty(), "{value}");
    }
    assert!(warnings("masked_remote_address", "10.0.0.0/8").is_empty());
    assert!(warnings("header_match", "^/cart/.*$").is_empty());
}
