//! Middleware that applies the limits of a request's class.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
};

use axum::extract::Request;
use parking_lot::Mutex;
use tower::{
    BoxError, Layer, Service, ServiceBuilder, ServiceExt, load_shed::LoadShed, util::Oneshot,
};

use super::{
    concurrency::{ConcurrencyLimit, ConcurrencyLimitLayer},
    deadline::{Deadline, DeadlineLayer},
};
use crate::guard::{RequestClass, RequestPolicy};

/// Creates [`Admission`] services that share one concurrency limit per class.
pub struct AdmissionLayer<P> {
    policy: Arc<P>,
    limits: Arc<Mutex<HashMap<RequestClass, ConcurrencyLimitLayer>>>,
}

/// Classifies each request by its path, and sends it through the load shedder, the concurrency
/// limit and the deadline of that class.
pub struct Admission<S, P> {
    inner: S,
    layer: AdmissionLayer<P>,
}

impl<P> AdmissionLayer<P> {
    pub fn new(policy: Arc<P>) -> Self {
        Self {
            policy,
            limits: Arc::default(),
        }
    }

    fn get_limit(&self, class: RequestClass) -> ConcurrencyLimitLayer {
        self.limits
            .lock()
            .entry(class)
            .or_insert_with(|| ConcurrencyLimitLayer::new(class.max_concurrency))
            .clone()
    }
}

impl<S, P> Layer<S> for AdmissionLayer<P> {
    type Service = Admission<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Admission {
            inner,
            layer: self.clone(),
        }
    }
}

impl<S, P> Service<Request> for Admission<S, P>
where
    S: Service<Request, Error: Into<BoxError>, Future: Send> + Clone + 'static,
    P: RequestPolicy,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = Oneshot<LoadShed<ConcurrencyLimit<Deadline<S>>>, Request>;

    /// Readiness depends on the class, which is unknown until `call`.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let class = self.layer.policy.classify_path(request.uri().path());

        ServiceBuilder::new()
            // Directly above the limit, so that overload is rejected instead of queued.
            .load_shed()
            .layer(self.layer.get_limit(class))
            // Innermost, so that only admitted requests start a timer.
            .layer(DeadlineLayer::new(class.timeout))
            .service(self.inner.clone())
            .oneshot(request)
    }
}

// A derived `Clone` would require `P: Clone`.
impl<P> Clone for AdmissionLayer<P> {
    fn clone(&self) -> Self {
        Self {
            policy: self.policy.clone(),
            limits: self.limits.clone(),
        }
    }
}

impl<S: Clone, P> Clone for Admission<S, P> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}
