//! Middleware that limits the number of requests in flight.
//!
//! tower's own limit releases its permit when the response future is dropped, which happens when
//! the client disconnects. Blocking work continues after that, so this limit also gives the
//! request a [`Permit`] that the handler can keep for as long as the work runs.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::PollSemaphore;
use tonic::codegen::BoxFuture;
use tower::{Layer, Service};

/// One unit of a concurrency limit. It is released when the last clone is dropped.
///
/// The middleware holds a clone until the response headers are ready. A handler takes another from
/// the request's extensions and moves it into whatever may outlive that: a `spawn_blocking`
/// closure or a response stream.
#[derive(Clone, Debug)]
pub struct Permit {
    _permit: Arc<OwnedSemaphorePermit>,
}

/// A request that can carry a [`Permit`] to its handler.
pub trait AttachPermit {
    /// Stores `permit` in the request.
    fn attach_permit(&mut self, permit: Permit);
}

/// Creates [`ConcurrencyLimit`] services. The layer, its clones and their services share one limit.
#[derive(Clone)]
pub struct ConcurrencyLimitLayer {
    semaphore: Arc<Semaphore>,
}

/// A service that is ready only while a permit is available.
pub struct ConcurrencyLimit<S> {
    inner: S,
    semaphore: PollSemaphore,
    /// Acquired in `poll_ready`, and taken in `call`.
    reserved_permit: Option<OwnedSemaphorePermit>,
}

impl<B> AttachPermit for axum::http::Request<B> {
    fn attach_permit(&mut self, permit: Permit) {
        self.extensions_mut().insert(permit);
    }
}

impl ConcurrencyLimitLayer {
    /// Creates a limit of `max_concurrency` requests in flight.
    pub fn new(max_concurrency: usize) -> Self {
        Self {
            semaphore: Arc::new(Semaphore::new(max_concurrency)),
        }
    }
}

impl<S> Layer<S> for ConcurrencyLimitLayer {
    type Service = ConcurrencyLimit<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ConcurrencyLimit {
            inner,
            semaphore: PollSemaphore::new(self.semaphore.clone()),
            reserved_permit: None,
        }
    }
}

impl<S, R> Service<R> for ConcurrencyLimit<S>
where
    S: Service<R, Future: Send + 'static>,
    R: AttachPermit,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<S::Response, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        if self.reserved_permit.is_none() {
            self.reserved_permit = ready!(self.semaphore.poll_acquire(context));
        }
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: R) -> Self::Future {
        let reserved_permit = self
            .reserved_permit
            .take()
            .expect("poll_ready reserves a permit before each call");
        let permit = Permit {
            _permit: Arc::new(reserved_permit),
        };
        request.attach_permit(permit.clone());

        let response = self.inner.call(request);
        Box::pin(async move {
            let _permit = permit;
            response.await
        })
    }
}

/// A clone shares the limit, but not a reserved permit.
impl<S: Clone> Clone for ConcurrencyLimit<S> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            semaphore: self.semaphore.clone(),
            reserved_permit: None,
        }
    }
}
