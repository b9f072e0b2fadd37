//! Which of the files that speak of a domain it belongs to.

use std::sync::Arc;

use crate::engine::rules::{Location, Options, RuleFile};

pub(super) struct Claim<'a> {
    /// The file's place among all files.
    pub place: usize,
    pub file: &'a Arc<RuleFile>,
    /// `None` if the file is broken, and only seems to be about the domain, or once was.
    pub location: Option<&'a Location>,
}

pub(super) struct Ruling<'a> {
    /// The claims of the files that have the domain, or that would have it if they were sound.
    pub upheld: Vec<Claim<'a>>,
    /// Definitions that another file's excludes. Some may be upheld too: between equals nobody wins.
    pub conflicts: Vec<Conflict<'a>>,
}

pub(super) struct Conflict<'a> {
    pub place: usize,
    pub location: &'a Location,
    /// Where the domain is already defined.
    pub rival: String,
}

/// Whether other files and documents may add to what this file says of the domain.
pub(super) fn merges(options: Options, file: &RuleFile, domain: &str) -> bool {
    let is_in_its_folder = || file.path.place_named(domain).is_some_and(|place| place != file.path.within);
    options.merge_domains || !options.all_or_nothing && is_in_its_folder()
}

/// The file or folder that bears the domain's name wins, and of two such the one nearer the top. There is one
/// claim for each file, in their order.
pub(super) fn settle<'a>(options: Options, domain: &str, claims: Vec<Claim<'a>>) -> Ruling<'a> {
    if options.merge_domains || claims.len() == 1 {
        return Ruling { upheld: claims, conflicts: Vec::new() };
    }
    let place_of = |claim: &Claim<'a>| claim.file.path.place_named(domain);
    let depth = |claim: &Claim<'a>| place_of(claim).map_or(usize::MAX, |place| place.iter().count());
    let least = claims.iter().map(depth).min();
    let (upheld, lost): (Vec<_>, Vec<_>) = claims.into_iter().partition(|claim| Some(depth(claim)) == least);
    let first = upheld.iter().find(|claim| claim.location.is_some()).unwrap_or(&upheld[0]);
    let rival = first.location.map_or_else(|| first.file.name().to_string(), Location::to_string);
    let goes_with_first = |claim: &&Claim<'a>| {
        claim.place == first.place
            || merges(options, claim.file, domain) && place_of(claim) == place_of(first)
    };
    let excluded = upheld.iter().filter(|claim| !goes_with_first(claim)).chain(&lost);
    let conflicts = excluded
        .filter_map(|claim| {
            Some(Conflict { place: claim.place, location: claim.location?, rival: rival.clone() })
        })
        .collect();
    Ruling { upheld, conflicts }
}
