//! A usual call to the library allocates nothing.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    time::{Duration, SystemTime},
};

use ratelimitd::{Descriptor, Limiter, LimiterConfig, ManualClock, Override, Rules};

const RULES: &str = "
domain: shop
descriptors:
  - {key: window, rate_limit: {unit: day, requests_per_unit: 500}}
  - {key: sliding, rate_limit: {algorithm: sliding_window_counter, unit: day, requests_per_unit: 500}}
  - {key: bucket, rate_limit: {algorithm: token_bucket, unit: day, requests_per_unit: 500}}
  - key: tier
    value: free
    descriptors:
      - key: user
        descriptors:
          - key: path
            value: /api/*
            rate_limits: [{unit: minute, requests_per_unit: 500}, {unit: day, requests_per_unit: 900}]
";

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: it hands each call on to the system's allocator as it came.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn limiter() -> Limiter {
    let clock = ManualClock::new(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000));
    Limiter::with_config(Rules::from_yaml(RULES).unwrap(), LimiterConfig::default().clock(clock))
}

/// Of a thousand calls after the first, which makes the counter: how many are admitted, and what they allocate.
fn admitted_and_allocations(call: impl Fn() -> bool) -> (usize, usize) {
    assert!(call());
    let before = ALLOCATIONS.get();
    let admitted = (0..1_000).filter(|_| call()).count();
    (admitted, ALLOCATIONS.get() - before)
}

#[test]
fn a_borrowed_call_allocates_nothing_whether_it_is_admitted_or_refused() {
    let limiter = limiter();
    let block = Override::from_json(r#"{"domain":"shop","match":"window=bo","mode":"block"}"#).unwrap();
    limiter.set_override("another-caller", block).unwrap();
    let nested = [("tier", "free"), ("user", "ada"), ("path", "/api/items")];
    for entries in [&[("window", "ada")][..], &[("sliding", "ada")], &[("bucket", "ada")], &nested] {
        let call = || limiter.check_one("shop", entries, 1).admitted;
        assert_eq!(admitted_and_allocations(call), (499, 0), "{entries:?}");
    }
}

#[test]
fn only_the_making_of_descriptors_allocates() {
    let limiter = limiter();
    let make = |user| ["window", "bucket"].map(|key| Descriptor::new([(key, user)]));
    let made = make("ada");
    assert_eq!(admitted_and_allocations(|| limiter.check("shop", &made).admitted), (499, 0));
    assert!(admitted_and_allocations(|| limiter.check("shop", &make("bo")).admitted).1 > 0);
}
