//! Connecting to a server over gRPC, with a bearer token.

use std::{env, error::Error, fs, io, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use tokio_rustls::rustls;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

/// The default of `DSH_EVAL_URL`.
pub const DEFAULT_SERVICE_URL: &str = "http://127.0.0.1:3180";
/// The default of `DSH_EVAL_GATEWAY_URL`.
pub const DEFAULT_GATEWAY_URL: &str = "http://127.0.0.1:3181";
/// The environment variable that names the PEM file of a private certificate authority.
pub const CA_VARIABLE: &str = "DSH_EVAL_CA_FILE";
/// The largest response that a client decodes.
pub const MAX_RESPONSE_BYTES: usize = 256 << 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// A channel whose every call carries a bearer token.
pub type AuthorizedChannel = InterceptedService<Channel, BearerInterceptor>;

/// Adds an `authorization` header to each request.
#[derive(Clone)]
pub struct BearerInterceptor {
    header_value: AsciiMetadataValue,
}

impl Interceptor for BearerInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request
            .metadata_mut()
            .insert("authorization", self.header_value.clone());
        Ok(request)
    }
}

/// Wraps `channel` so that every call carries `token`.
pub fn authorize_channel(channel: Channel, token: &str) -> Result<AuthorizedChannel> {
    let mut header_value = AsciiMetadataValue::try_from(format!("Bearer {token}"))
        .context("put the token in a header")?;
    header_value.set_sensitive(true);

    let interceptor = BearerInterceptor { header_value };
    Ok(InterceptedService::new(channel, interceptor))
}

/// Creates the endpoint for `url`. For `https`, it trusts the certificate authority in the file
/// that [`CA_VARIABLE`] names, or else the system's.
pub fn create_endpoint(url: &str) -> Result<Endpoint> {
    let uses_tls = url.starts_with("https://");
    ensure!(
        uses_tls || url.starts_with("http://"),
        "the address {url:?} must be a URL such as {DEFAULT_SERVICE_URL}"
    );

    let endpoint = Endpoint::from_shared(url.to_owned())
        .with_context(|| format!("read the URL {url:?}"))?
        .connect_timeout(CONNECT_TIMEOUT);
    if !uses_tls {
        return Ok(endpoint);
    }
    Ok(endpoint.tls_config(load_tls_config()?)?)
}

/// Connects to `url`. Any failure other than a TLS error is reported as `unreachable_message`.
pub async fn connect_channel(url: &str, unreachable_message: &str) -> Result<Channel> {
    let result = create_endpoint(url)?.connect().await;
    result.map_err(|error| match describe_tls_error(&error) {
        Some(description) => anyhow!("{url}: {description}"),
        None => anyhow!("{unreachable_message}"),
    })
}

/// Describes the TLS error that caused `error`, if there is one, and how to correct it.
pub fn describe_tls_error(error: &tonic::transport::Error) -> Option<String> {
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let tls_error = causes.find_map(|cause| {
        let io_error = cause.downcast_ref::<io::Error>()?;
        io_error.get_ref()?.downcast_ref::<rustls::Error>()
    })?;

    let advice = match env::var_os(CA_VARIABLE) {
        None => format!("for a private authority, set {CA_VARIABLE}"),
        Some(_) => format!(
            "the server's certificate must name its host, not be an authority itself, \
             and be signed by the one in {CA_VARIABLE}"
        ),
    };
    Some(format!("TLS failed ({tls_error}); {advice}"))
}

/// Succeeds if the server at `url` reports SERVING.
pub async fn check_health(url: &str) -> Result<()> {
    let unreachable_message = format!("health check of {url} failed: cannot connect");
    let mut client = HealthClient::new(connect_channel(url, &unreachable_message).await?);

    let response = client.check(HealthCheckRequest::default());
    let response = tokio::time::timeout(HEALTH_CHECK_TIMEOUT, response)
        .await
        .map_err(|_| anyhow!("health check of {url} timed out after {HEALTH_CHECK_TIMEOUT:?}"))??;

    let status = response.get_ref().status();
    ensure!(
        status == ServingStatus::Serving,
        "health check of {url} failed: the status is {}",
        status.as_str_name()
    );
    Ok(())
}

fn load_tls_config() -> Result<ClientTlsConfig> {
    let Some(ca_file) = env::var_os(CA_VARIABLE).filter(|file| !file.is_empty()) else {
        return Ok(ClientTlsConfig::new().with_native_roots());
    };
    let pem =
        fs::read(ca_file).with_context(|| format!("read the file that {CA_VARIABLE} names"))?;
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
}
