//! The file of the admin API's named tokens: a line of `NAME read|write[:DOMAIN,…] TOKEN` for each.

use anyhow::{anyhow, ensure};

use crate::engine::confinement::Confinement;

const MAX_TOKENS: usize = 100;
const MAX_NAME_BYTES: usize = 64;

pub struct NamedToken<'a> {
    pub name: &'a str,
    pub may_write: bool,
    pub confinement: Confinement,
    pub token: &'a str,
}

impl<'a> NamedToken<'a> {
    /// No error quotes the file, since any word of a mistaken line may be a token.
    pub fn read_all(text: &'a str) -> anyhow::Result<Vec<Self>> {
        let mut tokens: Vec<Self> = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
            let mistake = || {
                anyhow!(
                    "line {number} must be a name, `read` or `write`, and a token, with spaces between; domains \
                     follow without spaces, as in `write:search,ads`"
                )
            };
            let (name, access, token) = match words[..] {
                [] => continue,
                [name, access, token] => (name, access, token),
                _ => return Err(mistake()),
            };
            let (may_write, confinement) = read_access(access).ok_or_else(mistake)?;
            let has_pattern = confinement.domains().unwrap_or_default().iter().any(|it| it.contains('*'));
            ensure!(!has_pattern, "line {number} has a `*`; name each domain, or none for all");
            let is_plain = |word: &str| word.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(is_plain(name) && is_plain(token), "line {number} must be printable ASCII");
            ensure!(name.len() <= MAX_NAME_BYTES, "the name in line {number} is over {MAX_NAME_BYTES} bytes");
            ensure!(tokens.iter().all(|other| other.token != token), "line {number} repeats a token");
            ensure!(tokens.len() < MAX_TOKENS, "it is limited to {MAX_TOKENS} tokens");
            tokens.push(Self { name, may_write, confinement, token });
        }
        Ok(tokens)
    }
}

/// Reads `read` or `write`, and the domains after a colon.
fn read_access(word: &str) -> Option<(bool, Confinement)> {
    let (access, confinement) = match word.split_once(':') {
        Some((_, domains)) if domains.split(',').any(str::is_empty) => return None,
        Some((access, domains)) => (access, Confinement::to(domains.split(','))),
        None => (word, Confinement::default()),
    };
    let may_write = access.eq_ignore_ascii_case("write");
    (may_write || access.eq_ignore_ascii_case("read")).then_some((may_write, confinement))
}
