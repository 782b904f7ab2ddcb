//! Middleware that reloads the composition after a call to a tool that manages plugins.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tokio_util::either::Either;
use tonic::codegen::BoxFuture;
use tower::{Layer, Service};

use crate::{
    composition::Composition,
    registry::{Refusal, ToolCall, ToolOutput},
};

/// Creates [`Reload`] services.
pub struct ReloadLayer {
    composition: Arc<Composition>,
}

/// Delays the response until the reload is complete, so that a newly mounted tool is already
/// listed when the caller learns of it.
#[derive(Clone)]
pub struct Reload<S> {
    inner: S,
    composition: Arc<Composition>,
}

impl ReloadLayer {
    pub fn new(composition: Arc<Composition>) -> Self {
        Self { composition }
    }
}

impl<S> Layer<S> for ReloadLayer {
    type Service = Reload<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Reload {
            inner,
            composition: self.composition.clone(),
        }
    }
}

impl<S> Service<ToolCall> for Reload<S>
where
    S: Service<ToolCall, Response = ToolOutput, Error = Refusal, Future: Send + 'static>,
{
    type Response = ToolOutput;
    type Error = Refusal;
    type Future = Either<S::Future, BoxFuture<ToolOutput, Refusal>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, call: ToolCall) -> Self::Future {
        let manages_plugins = call.find_tool().is_some_and(|tool| tool.manages_plugins);
        let response = self.inner.call(call);
        if !manages_plugins {
            return Either::Left(response);
        }

        let composition = self.composition.clone();
        Either::Right(Box::pin(async move {
            let result = response.await;
            composition.reload_changed_files().await;
            result
        }))
    }
}
