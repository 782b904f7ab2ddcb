//! Middleware that checks a request's bearer token against the role that its path requires.

use std::{
    future,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{extract::Request, http::header};
use tokio_util::either::Either;
use tower::{BoxError, Layer, Service};

use super::rejection::Rejection;
use crate::{
    guard::{self, RequestPolicy},
    token::Role,
};

/// Creates [`Authenticate`] services.
pub struct AuthenticateLayer<P> {
    policy: Arc<P>,
}

/// Rejects a request whose token is missing, unknown, or of too low a role.
pub struct Authenticate<S, P> {
    inner: S,
    policy: Arc<P>,
}

impl<P> AuthenticateLayer<P> {
    pub fn new(policy: Arc<P>) -> Self {
        Self { policy }
    }
}

impl<S, P> Layer<S> for AuthenticateLayer<P> {
    type Service = Authenticate<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Authenticate {
            inner,
            policy: self.policy.clone(),
        }
    }
}

impl<S, P> Service<Request> for Authenticate<S, P>
where
    S: Service<Request, Error = BoxError>,
    P: RequestPolicy,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = Either<S::Future, future::Ready<Result<S::Response, BoxError>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        match check_token(&request, self.policy.as_ref()) {
            Ok(()) => Either::Left(self.inner.call(request)),
            Err(rejection) => Either::Right(future::ready(Err(rejection.into()))),
        }
    }
}

// A derived `Clone` would require `P: Clone`.
impl<P> Clone for AuthenticateLayer<P> {
    fn clone(&self) -> Self {
        Self::new(self.policy.clone())
    }
}

impl<S: Clone, P> Clone for Authenticate<S, P> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            policy: self.policy.clone(),
        }
    }
}

fn check_token(request: &Request, policy: &impl RequestPolicy) -> Result<(), Rejection> {
    let Some(required_role) = policy.get_required_role(request.uri().path()) else {
        return Ok(());
    };

    let token = get_bearer_token(request).ok_or(Rejection::TokenRequired)?;
    let role = policy
        .authenticate_token(token)
        .ok_or(Rejection::TokenRefused)?;
    if required_role == Role::Operator && role != Role::Operator {
        return Err(Rejection::OperatorOnly);
    }
    Ok(())
}

fn get_bearer_token(request: &Request) -> Option<&str> {
    let authorization = request.headers().get(header::AUTHORIZATION)?;
    guard::parse_bearer_token(authorization.to_str().ok()?)
}
