//! Running the blocking work of an admitted call.

use std::sync::Arc;

use anyhow::anyhow;
use axum::http::Extensions;
use dsh_eval_core::error::Result;
use dsh_eval_transport::stack::Permit;
use tokio::sync::Semaphore;
use tonic::Status;

use super::{
    call_class::{CallClass, ThreadQuotas},
    service::Service,
    status::to_status,
};
use crate::store::Db;

/// A call that the middleware stack has admitted. Its permit is held until the last clone is
/// dropped and all of its blocking work has ended.
#[derive(Clone)]
pub struct Call {
    service: Arc<Service>,
    quotas: Arc<ThreadQuotas>,
    class: CallClass,
    permit: Option<Permit>,
}

impl Call {
    /// Takes the class and the permit from the `extensions` of a request.
    pub fn new(service: Arc<Service>, quotas: Arc<ThreadQuotas>, extensions: &Extensions) -> Self {
        Self {
            service,
            quotas,
            class: extensions.get().copied().unwrap_or(CallClass::Operation),
            permit: extensions.get().cloned(),
        }
    }

    /// Makes the call use the threads of `class`.
    pub fn with_class(self, class: CallClass) -> Self {
        Self { class, ..self }
    }

    /// Runs `operation` on a thread of the call's class. Once started, it runs to completion even
    /// if the caller disconnects.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        self.run_within_quota(self.quotas.get_quota(self.class), operation)
            .await
    }

    /// Runs `query` in a read transaction, on a thread for reads.
    pub async fn read_store<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Service, &Db) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let operation = |service: &Service| service.store.read(|db| query(service, db));
        self.run_within_quota(self.quotas.get_quota(CallClass::Read), operation)
            .await
    }

    /// Commits `change` to the audit trail. It has threads of its own, since the call's work may
    /// still occupy the last thread of its class.
    pub async fn write_audit_trail<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        self.run_within_quota(&self.quotas.audit, |service| service.store.write(change))
            .await
    }

    async fn run_within_quota<T: Send + 'static>(
        &self,
        quota: &Arc<Semaphore>,
        operation: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let thread_permit = quota
            .clone()
            .acquire_owned()
            .await
            .expect("a quota is never closed");
        let call_permit = self.permit.clone();
        let service = self.service.clone();

        let task = tokio::task::spawn_blocking(move || {
            // The closure owns both permits, since it outlives a caller that disconnects.
            let _thread_permit = thread_permit;
            let _call_permit = call_permit;
            operation(&service)
        });
        match task.await {
            Ok(result) => result.map_err(to_status),
            Err(_) => Err(to_status(anyhow!("the call panicked").into())),
        }
    }
}
