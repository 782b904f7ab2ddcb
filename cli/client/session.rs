//! A command's connection to the service.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use dsh_eval_transport::{
    client::{self, AuthorizedChannel, MAX_RESPONSE_BYTES},
    token::{Role, TokenSource},
};
use prost::bytes::Bytes;
use tokio::sync::OnceCell;
use tonic::{Request, Status, Streaming, client::Grpc, transport::Channel};

use super::{
    codec::{RawCodec, ResponseStream, decode_response},
    methods::{ClientStreaming, GrpcService, Method, ServerStreaming, Unary},
};
use crate::terminal::OutputFormat;

type EncodedRequests = Box<dyn Iterator<Item = Vec<u8>> + Send>;

/// The service's URL, the tokens, and the output format of one command. It connects on first use.
pub struct Session {
    service_url: String,
    agent_token: TokenSource,
    operator_token: TokenSource,
    channel: OnceCell<Channel>,
    pub output: OutputFormat,
}

impl Session {
    /// Creates a session whose tokens come from the sources that `locate_token` returns.
    pub fn new(
        service_url: &str,
        locate_token: impl Fn(Role) -> TokenSource,
        output: OutputFormat,
    ) -> Self {
        Self {
            service_url: service_url.to_owned(),
            agent_token: locate_token(Role::Agent),
            operator_token: locate_token(Role::Operator),
            channel: OnceCell::new(),
            output,
        }
    }

    /// Calls the unary method of `request`.
    pub async fn call_method<R: Unary>(&self, request: R) -> Result<R::Response> {
        let requests = Box::new([request.encode_to_vec()].into_iter());
        let method = Method::from_request::<R>();
        decode_response(self.send_requests(method, requests).await?)
    }

    /// Calls the client-streaming method of `requests`.
    pub async fn upload_stream<R: ClientStreaming>(
        &self,
        requests: impl Iterator<Item = R> + Send + 'static,
    ) -> Result<R::Response> {
        let requests = Box::new(requests.map(|request| request.encode_to_vec()));
        let method = Method::from_request::<R>();
        decode_response(self.send_requests(method, requests).await?)
    }

    /// Calls the server-streaming method of `request`.
    pub async fn open_stream<R: ServerStreaming>(
        &self,
        request: R,
    ) -> Result<ResponseStream<R::Response>> {
        let method = Method::from_request::<R>();
        let responses = self
            .open_encoded_stream(method, request.encode_to_vec())
            .await?;
        Ok(ResponseStream::new(responses))
    }

    /// Fails if the service is unreachable or there is no operator token. Call it before
    /// preparing a large upload.
    pub async fn check_connection(&self) -> Result<()> {
        self.create_client(GrpcService::Lab).await?;
        Ok(())
    }

    /// Fails unless the command runs at a terminal or the operator token was supplied.
    ///
    /// An agent with a shell can read the token in the home as well, so that token alone does not
    /// show that a person is starting or judging a run.
    pub fn require_person(&self) -> Result<()> {
        if io::stdin().is_terminal() {
            return Ok(());
        }
        self.require_supplied_token()
    }

    /// Fails unless the operator token was supplied through the environment. `--yes` requires this.
    pub fn require_supplied_token(&self) -> Result<()> {
        if !self.has_supplied_operator_token() {
            let variable = Role::Operator.variable_name();
            bail!(
                "only a person may do this: run it at a terminal without --yes, \
                 or supply the operator token in {variable} or {variable}_FILE"
            );
        }
        Ok(())
    }

    fn has_supplied_operator_token(&self) -> bool {
        !matches!(self.operator_token, TokenSource::Home(..))
    }

    /// Sends any number of requests, and returns the single response.
    async fn send_requests(&self, method: Method, requests: EncodedRequests) -> Result<Bytes> {
        let mut client = self.create_client(method.service).await?;
        let request = Request::new(tokio_stream::iter(requests));
        let path = method.to_path().parse()?;
        let response = client.client_streaming(request, path, RawCodec).await?;
        Ok(response.into_inner())
    }

    async fn open_encoded_stream(
        &self,
        method: Method,
        request: Vec<u8>,
    ) -> Result<Streaming<Bytes>> {
        let mut client = self.create_client(method.service).await?;
        let requests: EncodedRequests = Box::new([request].into_iter());
        let request = Request::new(tokio_stream::iter(requests));
        let path = method.to_path().parse()?;
        let response = client.streaming(request, path, RawCodec).await?;
        Ok(response.into_inner())
    }

    /// Creates a client that is ready for one call to `service`.
    async fn create_client(&self, service: GrpcService) -> Result<Grpc<AuthorizedChannel>> {
        let channel = self.channel.get_or_try_init(|| self.open_channel()).await?;
        let token = self.select_token(service).read_token()?;
        let mut client = Grpc::new(client::authorize_channel(channel.clone(), &token)?)
            .max_decoding_message_size(MAX_RESPONSE_BYTES);

        if let Err(error) = client.ready().await {
            bail!(Status::unknown(format!(
                "the channel is not ready: {error}"
            )));
        }
        Ok(client)
    }

    async fn open_channel(&self) -> Result<Channel> {
        let unreachable_message = format!(
            "no service answers at {}: start one with `dsh-eval up`, or set DSH_EVAL_URL",
            self.service_url
        );
        client::connect_channel(&self.service_url, &unreachable_message).await
    }

    /// `DshEval` accepts either token. It gets the agent token, unless the operator token was
    /// supplied or the agent token is unavailable.
    fn select_token(&self, service: GrpcService) -> &TokenSource {
        if matches!(service, GrpcService::DshEval)
            && !self.has_supplied_operator_token()
            && self.agent_token.read_token().is_ok()
        {
            return &self.agent_token;
        }
        &self.operator_token
    }
}
