//! The fuzz targets' seeds, and mutations of them, through the same functions as in those targets.

use std::{env, fs, panic, path::Path};

use fastrand::Rng;

use super::inputs;

const WORDS: [&[u8]; 14] = [
    b"0",
    b"-1",
    b"1125899906842624",
    b"18446744073709551615",
    b"1e999",
    b"\"",
    b"\\",
    b"\\u0000",
    b"{",
    b",",
    b"\n",
    "é".as_bytes(),
    b"\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
];

fn mutate(input: &mut Vec<u8>, seeds: &[Vec<u8>], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = input.len().min(start + random.usize(..8));
    let is_digit = |at: &usize| input[*at].is_ascii_digit();
    let other = &seeds[random.usize(..seeds.len())];
    let (range, new) = match (random.u8(..6), (start..input.len()).find(is_digit)) {
        (0, _) => (start..end, Vec::new()),
        (1, _) => (start..end, WORDS[random.usize(..WORDS.len())].to_vec()),
        (2, _) => (
            start..start,
            other[random.usize(..other.len())..].iter().take(random.usize(..80)).copied().collect(),
        ),
        (3, Some(at)) => (at..at + 1, vec![random.u8(b'0'..=b'9')]),
        (4, Some(at)) => {
            (at..at + (at..input.len()).take_while(is_digit).count(), WORDS[random.usize(..5)].to_vec())
        }
        _ => (start..input.len().min(start + 1), vec![random.u8(..)]),
    };
    input.splice(range, new);
}

fn survives_mutations(name: &str, target: fn(&[u8]) -> bool) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(".fuzz/seeds").join(name);
    let mut seeds: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.sort();
    seeds.iter().for_each(|seed| assert!(target(seed), "a seed is refused: {}", seed.escape_ascii()));

    let count = env::var("MUTATIONS").map_or(300, |count| count.parse().unwrap());
    let mut random = Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..count {
        let mut input = seeds[random.usize(..seeds.len())].clone();
        (0..random.usize(1..4)).for_each(|_| mutate(&mut input, &seeds, &mut random));
        let outcome = panic::catch_unwind(|| target(&input));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("on {}", input.escape_ascii())));
    }
    assert!(accepted > count / 20, "only {accepted} got past the parser");
}

#[test]
fn overrides() {
    survives_mutations("overrides", inputs::overrides);
}

#[test]
fn lease_tokens() {
    survives_mutations("lease_tokens", inputs::lease_tokens);
}

#[test]
fn quota_reports() {
    survives_mutations("quota_reports", inputs::quota_reports);
}

#[test]
fn forward_auth() {
    survives_mutations("forward_auth", inputs::forward_auth);
}

#[test]
fn requests() {
    survives_mutations("requests", inputs::requests);
}

#[test]
fn logs() {
    survives_mutations("logs", inputs::logs);
}

#[test]
fn gateway_files() {
    survives_mutations("gateway_files", inputs::gateway_files);
}

#[test]
fn settlements() {
    survives_mutations("settlements", inputs::settlements);
}
