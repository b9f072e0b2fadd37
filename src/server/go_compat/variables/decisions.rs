//! Verdicts, and what an answer holds beside them.

use super::translation::Translation;

pub fn map(go: &mut Translation) {
    go.copy_switches(&[
        ("SHADOW_MODE", "shadow-mode"),
        ("QUOTA_MODE", "quota-mode"),
        ("USE_CALENDAR_MONTH_RATE_LIMIT", "calendar-months"),
        ("LIMIT_RESPONSE_HEADERS_ENABLED", "limit-headers"),
        ("LIMIT_PER_UNIT_HEADERS_ENABLED", "per-unit-headers"),
        ("RESPONSE_DYNAMIC_METADATA", "dynamic-metadata"),
    ]);
    go.switch("bare-refusals", |_| true);
    go.set("count-rejected", |go| {
        [if go.is_on("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT") { "own" } else { "always" }.to_owned()]
    });
    go.copy(&[
        ("LIMIT_LIMIT_HEADER", "limit-header"),
        ("LIMIT_REMAINING_HEADER", "remaining-header"),
        ("LIMIT_RESET_HEADER", "reset-header"),
    ]);
    go.copy(&[("WEEK_RATE_LIMIT_RESET_DAY", "week-start")]);
    go.when_on("USE_CALENDAR_YEAR_RATE_LIMIT", |go| {
        go.set("year-start", |go| [go.word("YEAR_RATE_LIMIT_START_MONTH", "january")]);
    });
    go.when_on("LIMIT_REQUEST_HEADERS_ENABLED", |go| {
        go.switch("request-headers", |_| true);
        go.copy(&[
            ("LIMIT_REQUEST_LIMIT_HEADER", "request-limit-header"),
            ("LIMIT_REQUEST_REMAINING_HEADER", "request-remaining-header"),
            ("LIMIT_REQUEST_RESET_HEADER", "request-reset-header"),
        ]);
    });
}
