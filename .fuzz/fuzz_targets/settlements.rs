//! A call is charged its estimate or its first settlement's cost, whatever else is sent.

#![no_main]

use ratelimitd::internals::inputs;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    inputs::settlements(input);
});
