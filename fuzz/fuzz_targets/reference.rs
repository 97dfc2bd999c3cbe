#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| bwtsw_gpu::fuzzing::reference(data));
