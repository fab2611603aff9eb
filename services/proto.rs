//! The messages, clients and server traits generated from `proto/`.

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

macro_rules! packages {
    ($($name:ident),*) => {$(
        #[allow(clippy::all, rustdoc::all)]
        pub mod $name {
            pub mod v1 {
                include!(concat!(env!("OUT_DIR"), "/haulyard.", stringify!($name), ".v1.rs"));
            }
        }
    )*};
}

packages!(common, fetch, chunkstore, kvsweep, iplocate);

/// Every file in `proto/` and its imports, with comments, as an encoded `FileDescriptorSet`.
pub const DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// [`DESCRIPTOR_SET`], decoded.
pub static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(DESCRIPTOR_SET).expect("build.rs wrote valid descriptors")
});
