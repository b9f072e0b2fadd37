//! Writes text from the rules so that no gateway reads it as anything else.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const MAX_LABEL: usize = 40;

/// A quoted YAML text on one line, in ASCII.
pub fn yaml(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            // Traefik reads its file as a template, and Caddy replaces {$VARIABLE} even in a comment.
            ' '..='~' if character != '{' => quoted.push(character),
            ..='\u{ffff}' => _ = write!(quoted, "\\u{:04x}", u32::from(character)),
            _ => _ = write!(quoted, "\\U{:08x}", u32::from(character)),
        }
    }
    quoted + "\""
}

/// One segment of a URL's path.
pub fn path_segment(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let is_dot_segment = matches!(text, "." | "..");
    utf8_percent_encode(text, if is_dot_segment { NON_ALPHANUMERIC } else { RESERVED }).to_string()
}

/// A name that Kubernetes and every gateway accept. A checksum keeps apart texts that had to be changed.
pub fn label(text: &str) -> String {
    let words: Vec<_> =
        text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    let mut label = words.join("-").to_ascii_lowercase();
    label.truncate(MAX_LABEL);
    if label != text {
        let _ = write!(label, "{:08x}", crc32fast::hash(text.as_bytes()));
    }
    label
}

/// Moves each line that is not empty to the right.
pub fn indent(text: &str, spaces: usize) -> String {
    prefix_lines(text, &" ".repeat(spaces))
}

/// A YAML map as an item of a list.
pub fn list_item(map: &str) -> String {
    format!("- {}", indent(map, 2).trim_start())
}

pub fn prefix_lines(text: &str, prefix: &str) -> String {
    let prefixed = |line| format!("{prefix}{line}").trim_end().to_owned() + "\n";
    text.lines().map(prefixed).collect()
}

/// `lines` if they are wanted.
pub fn only_if(is_wanted: bool, lines: impl Into<String>) -> String {
    if is_wanted { lines.into() } else { String::new() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_text_comes_back_from_yaml_and_from_a_path(text in "(?s).{0,20}") {
            prop_assert_eq!(&serde_yaml::from_str::<String>(&yaml(&text)).unwrap(), &text);
            let segment = path_segment(&text);
            prop_assert_eq!(percent_encoding::percent_decode_str(&segment).decode_utf8().unwrap(), text);
        }
    }

    #[test]
    fn labels_are_plain_and_stay_apart() {
        assert_eq!(label("shop-2"), "shop-2");
        let labels =
            ["a-b", "a_b", "A-b", "a b;", "日本", "中国", &"x".repeat(99), &"x".repeat(100)].map(label);
        let plain = regex::Regex::new("^[a-z0-9][a-z0-9-]{0,47}$").unwrap();
        for (index, label) in labels.iter().enumerate() {
            assert!(plain.is_match(label), "{label}");
            assert!(!labels[..index].contains(label), "{label}");
        }
    }
}
