//! gRPC's standard services: health and reflection.

use tonic::service::Routes;
use tonic_health::server::HealthReporter;

use crate::refusal::Fault;

/// `descriptors` declare the server's own service.
pub fn services(descriptors: &'static [u8]) -> Result<(HealthReporter, Routes), Fault> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(descriptors)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok((reporter, routes))
}
