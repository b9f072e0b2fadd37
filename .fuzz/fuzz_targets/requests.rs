//! A `requests` block loads or is refused, and whatever a request holds is only ever a value.

#![no_main]

use ratelimitd::internals::inputs;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    inputs::requests(input);
});
