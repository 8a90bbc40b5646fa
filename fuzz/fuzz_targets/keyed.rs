//! The property tests' model of keyed timers, guided by coverage.
#![no_main]

use std::{fs, thread};

#[path = "../../tests/model/mod.rs"]
#[expect(dead_code, reason = "the other targets use the rest")]
mod model;

fn count_threads() -> usize {
    fs::read_dir("/proc/self/task").expect("the fuzzer runs on Linux").count()
}

libfuzzer_sys::fuzz_target!(|ops: Vec<model::keyed::Op>| {
    let thread_count = count_threads();
    model::keyed::check(&ops);
    // A queue's thread ends after its drop returns, and must not race with LeakSanitizer's scan.
    // A thread that never ends is reported as a timeout.
    while count_threads() > thread_count {
        thread::yield_now();
    }
});
