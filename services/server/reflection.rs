//! Server reflection, v1 and v1alpha, for the mounted services only.

use tonic_reflection::{pb, server::Builder};

use super::Router;
use crate::proto::DESCRIPTOR_SET;

pub(super) const V1: &str = pb::v1::server_reflection_server::SERVICE_NAME;
pub(super) const V1_ALPHA: &str = pb::v1alpha::server_reflection_server::SERVICE_NAME;

/// Lists every service that `router` has a place for.
pub(super) fn mount(router: &Router) {
    let builder = || {
        let sets = [
            DESCRIPTOR_SET,
            tonic_health::pb::FILE_DESCRIPTOR_SET,
            // Lets grpcurl print an error's details.
            tonic_types::pb::FILE_DESCRIPTOR_SET,
            pb::v1::FILE_DESCRIPTOR_SET,
            pb::v1alpha::FILE_DESCRIPTOR_SET,
        ];
        let builder = Builder::configure().include_reflection_service(false);
        let builder = sets
            .into_iter()
            .fold(builder, Builder::register_encoded_file_descriptor_set);
        router.services().fold(builder, Builder::with_service_name)
    };
    router.mount(
        builder()
            .build_v1()
            .expect("the descriptors are compiled in"),
    );
    router.mount(
        builder()
            .build_v1alpha()
            .expect("the descriptors are compiled in"),
    );
}
