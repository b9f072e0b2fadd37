//! Patterns in which `*` stands for any run of bytes.

use memchr::{memchr, memmem, memrchr};

/// Whether `value` is one of those that `pattern` stands for.
pub fn covers(pattern: &[u8], value: &[u8]) -> bool {
    let Some((start, middle, end)) = split(pattern) else { return pattern == value };
    let Some(mut rest) = value.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) else {
        return false;
    };
    for part in middle.split(|&byte| byte == b'*').filter(|part| !part.is_empty()) {
        let Some(at) = memmem::find(rest, part) else { return false };
        rest = &rest[at + part.len()..];
    }
    true
}

/// Whether some value is covered by both.
pub fn overlap(one: &[u8], other: &[u8]) -> bool {
    match (split(one), split(other)) {
        (None, _) => covers(other, one),
        (_, None) => covers(one, other),
        (Some((start, _, end)), Some((other_start, _, other_end))) => {
            (start.starts_with(other_start) || other_start.starts_with(start))
                && (end.ends_with(other_end) || other_end.ends_with(end))
        }
    }
}

/// What comes before the first `*`, from there to the last, and after it. `None` if there is no `*`.
fn split(pattern: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let first = memchr(b'*', pattern)?;
    let last = memrchr(b'*', pattern)?;
    Some((&pattern[..first], &pattern[first..last], &pattern[last + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_overlap_if_one_value_fits_both() {
        for (one, other, expected) in [
            ("/a", "/a", true),
            ("/a", "/b", false),
            ("/a*", "/ab", true),
            ("/a*", "*.css", true),
            ("/a*", "/b*", false),
            ("/a*.js", "/ab*.css", false),
            ("ab*ba", "aba", false),
        ] {
            assert_eq!(overlap(one.as_bytes(), other.as_bytes()), expected, "{one} {other}");
            assert_eq!(overlap(other.as_bytes(), one.as_bytes()), expected, "{other} {one}");
        }
    }
}
