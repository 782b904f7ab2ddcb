//! The state that the gRPC services, the lab and `/eval` share.

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::FromRequestParts,
    http::{Extensions, request::Parts},
};
use tokio::sync::Semaphore;

use super::{
    authenticator::Authenticator,
    call::Call,
    call_class::{MAX_ORDINARY_COMMANDS, ThreadQuotas},
    service::Service,
};

/// The state of every route. It also implements both gRPC services.
#[derive(Clone)]
pub struct Handler {
    pub service: Arc<Service>,
    pub authenticator: Arc<Authenticator>,
    /// Limits the `/eval` commands in progress, other than `cancel`.
    pub command_limit: Arc<Semaphore>,
    quotas: Arc<ThreadQuotas>,
}

impl Handler {
    pub fn new(service: Arc<Service>, operator_token: String) -> Self {
        Self {
            service,
            authenticator: Arc::new(Authenticator::new(operator_token)),
            command_limit: Arc::new(Semaphore::new(MAX_ORDINARY_COMMANDS)),
            quotas: Arc::default(),
        }
    }

    /// Returns the call of the request that has these `extensions`.
    pub fn create_call(&self, extensions: &Extensions) -> Call {
        Call::new(self.service.clone(), self.quotas.clone(), extensions)
    }
}

impl FromRequestParts<Handler> for Call {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, handler: &Handler) -> Result<Self, Infallible> {
        Ok(handler.create_call(&parts.extensions))
    }
}
