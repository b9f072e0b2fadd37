//! Finding the domain that an index of a rule or a limit belongs to.

/// A `T` for each run of indexes, with the first index of that run.
pub struct ByIndex<T>(Vec<(usize, T)>);

impl<T> ByIndex<T> {
    /// The last run that begins at or before `index`, and how far into it that is.
    #[inline]
    pub fn find(&self, index: usize) -> Option<(&T, usize)> {
        let (first, run) = self.0[..self.0.partition_point(|(first, _)| *first <= index)].last()?;
        Some((run, index - first))
    }
}

impl<T> Default for ByIndex<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// No run may be empty.
impl<T> FromIterator<(usize, T)> for ByIndex<T> {
    fn from_iter<I: IntoIterator<Item = (usize, T)>>(runs: I) -> Self {
        let mut runs: Vec<_> = runs.into_iter().collect();
        runs.sort_unstable_by_key(|(first, _)| *first);
        Self(runs)
    }
}
