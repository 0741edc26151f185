//! Any bytes are refused, or give a report that is the same each time.

#![no_main]

use racemark::{Manifest, Recording};
use racemark_fuzz::report;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(recording) = Recording::read(bytes) {
        let manifest = Manifest::default();
        assert_eq!(report(&recording.clone().into_history(), &manifest), report(&recording.into_history(), &manifest));
    }
});
