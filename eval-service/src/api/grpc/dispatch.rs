//! Adapters from tonic's requests and responses to functions of plain messages.

use dsh_eval_core::error::Result;
use tonic::{Request, Response, Status};

use crate::{
    api::{call::Call, handler::Handler, service::Service},
    store::Db,
};

/// The result of a gRPC method.
pub type RpcResult<T> = Result<Response<T>, Status>;

impl Handler {
    /// Handles `request` on a blocking thread of its class.
    pub(super) async fn dispatch_blocking<M: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<M>,
        operation: impl FnOnce(&Service, M) -> Result<T> + Send + 'static,
    ) -> RpcResult<T> {
        let call = self.create_call(request.extensions());
        let message = request.into_inner();
        let response = call
            .run_blocking(|service| operation(service, message))
            .await?;
        Ok(Response::new(response))
    }

    /// Handles `request` in a read transaction.
    pub(super) async fn dispatch_read<M: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<M>,
        query: impl FnOnce(&Service, &Db, M) -> Result<T> + Send + 'static,
    ) -> RpcResult<T> {
        let call = self.create_call(request.extensions());
        let message = request.into_inner();
        let response = call
            .read_store(|service, db| query(service, db, message))
            .await?;
        Ok(Response::new(response))
    }

    /// Handles `request` with a function that schedules its own blocking work.
    pub(super) async fn dispatch_async<M, T, F: Future<Output = Result<T, Status>>>(
        &self,
        request: Request<M>,
        operation: impl FnOnce(Call, M) -> F,
    ) -> RpcResult<T> {
        let call = self.create_call(request.extensions());
        let response = operation(call, request.into_inner()).await?;
        Ok(Response::new(response))
    }

    /// Responds to `request` with the stream that `create_stream` returns.
    pub(super) fn dispatch_stream<M, S>(
        &self,
        request: Request<M>,
        create_stream: impl FnOnce(Call, M) -> S,
    ) -> Response<S> {
        let call = self.create_call(request.extensions());
        Response::new(create_stream(call, request.into_inner()))
    }
}
