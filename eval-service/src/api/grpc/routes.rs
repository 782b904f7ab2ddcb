//! The routes of the gRPC services.

use axum::Router;
use dsh_eval_proto::v1::{
    dsh_eval_server::{self, DshEvalServer},
    lab_server::{self, LabServer},
};
use dsh_eval_transport::{MAX_REQUEST_BYTES, server::add_reflection};
use tonic::service::Routes;
use tonic_health::pb::health_server::{Health, HealthServer};

use crate::api::handler::Handler;

/// Returns the routes of `DshEval`, `Lab`, health and reflection.
pub fn create_router(handler: Handler, health_server: HealthServer<impl Health>) -> Router {
    let agent_server =
        DshEvalServer::new(handler.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);
    let lab_server = LabServer::new(handler).max_decoding_message_size(MAX_REQUEST_BYTES);

    let routes = Routes::new(agent_server)
        .add_service(lab_server)
        .add_service(health_server);
    add_reflection(
        routes,
        &[dsh_eval_server::SERVICE_NAME, lab_server::SERVICE_NAME],
    )
}
