//! A caller's bytes as text that is safe in a log or on a terminal.

use std::fmt;

pub const MAX_TEXT_BYTES: usize = 200;

/// A caller's bytes, cut short, with all that is not printable escaped.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0[..self.0.len().min(MAX_TEXT_BYTES)].utf8_chunks() {
            write!(f, "{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())?;
        }
        f.write_str(if self.0.len() > MAX_TEXT_BYTES { "…" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_broken_text_are_escaped_and_other_scripts_are_kept() {
        let shown = Escaped(b"\x1b[2J\r\n\xff\xec\x84\x9c").to_string();
        assert_eq!(shown, r"\u{1b}[2J\r\n\xff서");
    }
}
