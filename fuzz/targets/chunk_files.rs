#![no_main]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| haulyard::fuzz::chunk_files(bytes));
