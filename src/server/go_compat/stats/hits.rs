//! How the Go service counts a descriptor's hits.

use crate::engine::decision::LimitResult;

pub const STATS: [&str; 6] =
    ["total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode", REFUNDS];

pub const REFUNDS: &str = "total_negative_hits";

/// One figure for each of [`STATS`].
pub type Hits = [u64; STATS.len()];

/// Of hits that cross the limit only those past it are over, and the rest are not within.
pub fn split(result: &LimitResult<'_>, near_limit_ratio: f32) -> Hits {
    let limit = result.request.limit;
    let hits = result.request.hits.unsigned_abs();
    if result.request.hits < 0 {
        return [0, 0, 0, 0, 0, hits];
    }
    let before = result.outcome.used_before;
    let after = result.outcome.used_before.saturating_add(hits);
    // In single precision, so that the threshold is the same hit as there.
    let near_from = before.max((limit.capacity as f32 * near_limit_ratio) as u64);
    if result.outcome.fits {
        return [hits, hits, after.saturating_sub(near_from), 0, 0, 0];
    }
    let (near, over) = if (before..after).contains(&limit.ceiling) {
        (limit.ceiling.saturating_sub(near_from), after - limit.ceiling)
    } else {
        (0, hits)
    };
    [hits, 0, near, over, if result.request.shadow { over } else { 0 }, 0]
}
