//! A gateway's file is compared with the rules, or refused by its name.

#![no_main]

use ratelimitd::internals::inputs;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    inputs::gateway_files(input);
});
