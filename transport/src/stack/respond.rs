//! Middleware that converts the errors of the inner layers to responses.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use axum::{
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use dsh_eval_proto::refusal;
use tonic::codegen::BoxFuture;
use tower::{BoxError, Layer, Service, ServiceExt, load_shed::error::Overloaded};

use super::rejection::Rejection;
use crate::observe::is_grpc;

/// The `Retry-After` header of an overloaded server.
const RETRY_AFTER_SECONDS: &str = "1";

/// Creates [`Respond`] services.
#[derive(Clone)]
pub struct RespondLayer {
    server_name: &'static str,
}

/// Responds to an error with a gRPC status or with plain HTTP, whichever the client sent.
#[derive(Clone)]
pub struct Respond<S> {
    inner: S,
    server_name: &'static str,
}

impl RespondLayer {
    pub fn new(server_name: &'static str) -> Self {
        Self { server_name }
    }
}

impl<S> Layer<S> for RespondLayer {
    type Service = Respond<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Respond {
            inner,
            server_name: self.server_name,
        }
    }
}

impl<S> Service<Request> for Respond<S>
where
    S: Service<Request, Response = Response, Error = BoxError, Future: Send>,
    S: Clone + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<Response, Infallible>;

    /// The inner service is polled in `call`, where a readiness error can become a response.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let server_name = self.server_name;
        let is_grpc_request = is_grpc(request.headers());

        let response = self.inner.clone().oneshot(request);
        Box::pin(async move {
            let error = match response.await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            Ok(match to_rejection(&error, server_name) {
                Some(rejection) if is_grpc_request => to_grpc_response(rejection),
                Some(rejection) => to_http_response(rejection),
                None => {
                    tracing::error!("middleware failed: {error}");
                    StatusCode::INTERNAL_SERVER_ERROR.into_response()
                }
            })
        })
    }
}

fn to_rejection(error: &BoxError, server_name: &'static str) -> Option<Rejection> {
    if error.is::<Overloaded>() {
        return Some(Rejection::Overloaded { server_name });
    }
    error.downcast_ref().copied()
}

fn to_grpc_response(rejection: Rejection) -> Response {
    let message = rejection.to_string();
    refusal::build_status(rejection.grpc_code(), rejection.reason(), message).into_http()
}

fn to_http_response(rejection: Rejection) -> Response {
    let status = rejection.http_status();
    let body = format!("{}: {rejection}\n", rejection.reason());
    match status {
        StatusCode::UNAUTHORIZED => {
            (status, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
        }
        StatusCode::SERVICE_UNAVAILABLE => {
            (status, [(header::RETRY_AFTER, RETRY_AFTER_SECONDS)], body).into_response()
        }
        _ => (status, body).into_response(),
    }
}
