//! Finds the first of many routes that matches a request, without trying each.
//!
//! A route is filed under the plain text that its rarest condition needs. One pass over each field finds all
//! such texts, and only their routes are tried.

use std::collections::{BTreeMap, HashMap};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use smallvec::SmallVec;

use super::{FieldId, Route, route::RoutedPath};

/// Fewer routes than this are quicker to try one by one.
const MIN_INDEXED: usize = 12;

/// `None` is the path.
type Place = Option<FieldId>;

#[derive(Debug, Default)]
pub struct RouteIndex {
    searches: Vec<Search>,
    /// The routes that every request tries, in order.
    unfiled: Vec<usize>,
}

/// The texts that routes need in one field.
#[derive(Debug)]
struct Search {
    place: Place,
    automaton: AhoCorasick,
    /// For each text, the routes that are filed under it, in order.
    routes: Vec<Vec<usize>>,
}

impl RouteIndex {
    pub fn new(routes: &[Route]) -> Self {
        let filed = (routes.len() >= MIN_INDEXED).then(|| Self::file(routes)).flatten();
        filed.unwrap_or_else(|| Self { searches: Vec::new(), unfiled: (0..routes.len()).collect() })
    }

    fn file(routes: &[Route]) -> Option<Self> {
        let mut uses: HashMap<(Place, &[u8]), usize> = HashMap::new();
        for (place, patterns) in routes.iter().flat_map(conditions_of) {
            for text in patterns.into_iter().flat_map(plain_texts) {
                *uses.entry((place, text)).or_default() += 1;
            }
        }
        let mut index = Self::default();
        let mut filed: HashMap<Place, BTreeMap<&[u8], Vec<usize>>> = HashMap::new();
        for (number, route) in routes.iter().enumerate() {
            let Some((place, texts)) = rarest_condition(route, &uses) else {
                index.unfiled.push(number);
                continue;
            };
            for text in texts {
                filed.entry(place).or_default().entry(text).or_default().push(number);
            }
        }
        for (place, by_text) in filed {
            let mut builder = AhoCorasick::builder();
            builder.kind(Some(AhoCorasickKind::ContiguousNFA)).prefilter(false);
            let automaton = builder.build(by_text.keys()).ok()?;
            index.searches.push(Search { place, automaton, routes: by_text.into_values().collect() });
        }
        Some(index)
    }

    /// The number of the first route that matches.
    pub(super) fn first<'a>(
        &self,
        routes: &[Route],
        path: Option<&RoutedPath<'_>>,
        value_of: &impl Fn(FieldId) -> Option<&'a [u8]>,
    ) -> Option<usize> {
        let mut first = routes.len();
        let mut try_in_order = |candidates: &[usize]| {
            let mut earlier = candidates.iter().copied().take_while(|&number| number < first);
            first = earlier.find(|&number| routes[number].matches(path, value_of)).unwrap_or(first);
        };
        for search in &self.searches {
            let value = match search.place {
                Some(field) => value_of(field),
                None => path.map(|path| &path.folded[..]),
            };
            let hits = search.automaton.find_overlapping_iter(value.unwrap_or_default());
            let mut texts: SmallVec<[usize; 8]> = hits.map(|hit| hit.pattern().as_usize()).collect();
            // A client who repeats a text must not have its routes tried again.
            texts.sort_unstable();
            texts.dedup();
            for text in texts {
                try_in_order(&search.routes[text]);
            }
        }
        try_in_order(&self.unfiled);
        (first < routes.len()).then_some(first)
    }
}

fn conditions_of(route: &Route) -> impl Iterator<Item = (Place, Vec<&[u8]>)> {
    let paths = (None, route.paths.iter().map(|pattern| &*pattern.folded).collect());
    let others = route.conditions.iter().map(|condition| {
        (Some(condition.field), condition.patterns.iter().map(|pattern| &**pattern).collect())
    });
    (!route.paths.is_empty()).then_some(paths).into_iter().chain(others)
}

fn plain_texts(pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    pattern.split(|&byte| byte == b'*').filter(|text| !text.is_empty())
}

/// The condition that the fewest routes share, with one text for each of its patterns. `None` if every
/// condition has a pattern that needs no text.
fn rarest_condition<'a>(
    route: &'a Route,
    uses: &HashMap<(Place, &'a [u8]), usize>,
) -> Option<(Place, Vec<&'a [u8]>)> {
    let with_texts = conditions_of(route).filter_map(|(place, patterns)| {
        let uses_of = |text: &'a [u8]| uses[&(place, text)];
        let rarest =
            |pattern| plain_texts(pattern).min_by_key(|&text| (uses_of(text), usize::MAX - text.len()));
        let texts: Vec<_> = patterns.into_iter().map(rarest).collect::<Option<_>>()?;
        Some((texts.iter().map(|&text| uses_of(text)).max(), place, texts))
    });
    with_texts.min_by_key(|(shared_by, ..)| *shared_by).map(|(_, place, texts)| (place, texts))
}
