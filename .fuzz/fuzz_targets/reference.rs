#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = bwtsw_gpu::testing::fuzzing::reference(data);
});
