//! The gRPC reflection service.

use std::sync::{Arc, LazyLock};

use axum::{Router, extract::Request, routing::post};
use tonic::service::Routes;
use tonic_reflection::server::Builder;
use tower::Service;

const REFLECTION_PATHS: [&str; 2] = [
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];

/// Adds both versions of the reflection service, which list `service_names` and health.
pub fn add_reflection(routes: Routes, service_names: &'static [&'static str]) -> Router {
    // The services take megabytes and are seldom called, so the first call builds them.
    let reflection = Arc::new(LazyLock::new(move || build_routes(service_names)));
    let handler = post(move |request: Request| Routes::clone(&reflection).call(request));

    let mut router = routes.into_axum_router();
    for path in REFLECTION_PATHS {
        router = router.route(path, handler.clone());
    }
    router
}

fn build_routes(service_names: &[&str]) -> Routes {
    let v1 = create_builder(service_names)
        .build_v1()
        .expect("the build script wrote a valid descriptor");
    let v1alpha = create_builder(service_names)
        .build_v1alpha()
        .expect("the build script wrote a valid descriptor");
    Routes::new(v1).add_service(v1alpha)
}

fn create_builder(service_names: &[&str]) -> Builder<'static> {
    let mut builder = Builder::configure()
        .register_encoded_file_descriptor_set(dsh_eval_proto::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    for name in service_names {
        builder = builder.with_service_name(*name);
    }
    builder.with_service_name("grpc.health.v1.Health")
}
