//! The file of the admin API's named tokens: a line of `NAME read|write TOKEN` for each.

use anyhow::{bail, ensure};

const MAX_TOKENS: usize = 100;
const MAX_NAME_BYTES: usize = 64;

pub struct NamedToken<'a> {
    pub name: &'a str,
    pub may_write: bool,
    pub token: &'a str,
}

impl<'a> NamedToken<'a> {
    /// No error quotes the file, since any word of a mistaken line may be a token.
    pub fn read_all(text: &'a str) -> anyhow::Result<Vec<Self>> {
        let mut tokens: Vec<Self> = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
            let (name, may_write, token) = match words[..] {
                [] => continue,
                [name, access, token] if access.eq_ignore_ascii_case("read") => (name, false, token),
                [name, access, token] if access.eq_ignore_ascii_case("write") => (name, true, token),
                _ => {
                    bail!("line {number} must be a name, `read` or `write`, and a token, with spaces between")
                }
            };
            let is_plain = |word: &str| word.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(is_plain(name) && is_plain(token), "line {number} must be printable ASCII");
            ensure!(name.len() <= MAX_NAME_BYTES, "the name in line {number} is over {MAX_NAME_BYTES} bytes");
            ensure!(tokens.iter().all(|other| other.token != token), "line {number} repeats a token");
            ensure!(tokens.len() < MAX_TOKENS, "it is limited to {MAX_TOKENS} tokens");
            tokens.push(Self { name, may_write, token });
        }
        Ok(tokens)
    }
}
