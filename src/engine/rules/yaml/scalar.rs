//! Booleans and whole numbers, as YAML 1.1 and templates spell them.

pub fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "yes", "on", "y"]);
    (is_true || is_among(["false", "no", "off", "n"])).then_some(is_true)
}

/// Whether a leading zero makes this another number than it looks, as it does in the Go service.
pub fn is_octal(text: &str) -> bool {
    let digits = text.trim_start_matches('+');
    digits.starts_with('0')
        && digits.trim_start_matches(['0', '_']).len() > 1
        && digits.bytes().all(|digit| matches!(digit, b'0'..=b'7' | b'_'))
}

/// One that is too large saturates, for its field's own range to refuse.
pub fn whole_number(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('+').unwrap_or(text).replace('_', "").to_ascii_lowercase();
    match digits.split_at_checked(2) {
        Some(("0x", digits)) => u64::from_str_radix(digits, 16).ok(),
        Some(("0o", digits)) => u64::from_str_radix(digits, 8).ok(),
        Some(("0b", digits)) => u64::from_str_radix(digits, 2).ok(),
        _ if is_octal(text) => u64::from_str_radix(&digits, 8).ok(),
        // In much of the world `1.000` is a thousand.
        _ if digits.ends_with(".000") => None,
        _ => digits.parse().ok().or_else(|| {
            let number: f64 = digits.parse().ok()?;
            (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
        }),
    }
}
