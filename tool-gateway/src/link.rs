//! The connection to the service. `dshEval` is provided while the service reports SERVING and
//! accepts the agent token.

use std::{sync::Arc, time::Duration};

use dsh_eval_proto::{
    SERVICE_NAME, refusal,
    v1::{ListCellsRequest, dsh_eval_client::DshEvalClient},
};
use dsh_eval_transport::{
    client::{self, AuthorizedChannel},
    token::TokenSource,
};
use tonic::{
    Code, Streaming,
    transport::{Channel, Endpoint},
};
use tonic_health::{
    ServingStatus,
    pb::{
        HealthCheckRequest, HealthCheckResponse, health_check_response, health_client::HealthClient,
    },
    server::HealthReporter,
};

use crate::composition::Composition;

const RECONNECT_DELAY: Duration = Duration::from_millis(100);
/// HTTP/2 keepalive interval; detects an unresponsive service whose connection stays open.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(3);
const UNREACHABLE: &str = "the service cannot be reached";

/// Mirrors the service's health into the composition and the gateway's own health service.
pub struct ServiceLink {
    endpoint: Endpoint,
    agent_token: TokenSource,
    composition: Arc<Composition>,
    health_reporter: HealthReporter,
}

/// A connection to a service that is serving and has accepted the token.
struct Connection {
    channel: AuthorizedChannel,
    health_updates: Streaming<HealthCheckResponse>,
}

impl ServiceLink {
    pub fn new(
        endpoint: Endpoint,
        agent_token: TokenSource,
        composition: Arc<Composition>,
        health_reporter: HealthReporter,
    ) -> Self {
        let endpoint = endpoint
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .keep_alive_while_idle(true);
        Self {
            endpoint,
            agent_token,
            composition,
            health_reporter,
        }
    }

    /// Watches the service's health, and reconnects whenever the service is unavailable.
    pub async fn watch_health(self) -> ! {
        // Each reason is published once, not at every attempt to reconnect.
        let mut published_reason = None;
        loop {
            let reason = match self.open_connection().await {
                Ok(connection) => {
                    published_reason = None;
                    self.provide_service(connection.channel).await;
                    wait_until_unavailable(connection.health_updates).await
                }
                Err(reason) => reason,
            };

            if published_reason.as_ref() != Some(&reason) {
                self.withdraw_service(&reason).await;
                published_reason = Some(reason);
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    /// The error is the reason why the service is unavailable, as hosts see it.
    async fn open_connection(&self) -> Result<Connection, String> {
        let channel = match self.endpoint.connect().await {
            Ok(channel) => channel,
            Err(error) => {
                return Err(client::describe_tls_error(&error).unwrap_or(UNREACHABLE.into()));
            }
        };
        let mut health_updates = start_health_watch(channel.clone()).await?;
        expect_serving(&mut health_updates).await?;

        let describe_token_error = |error| format!("there is no usable agent token ({error})");
        let token = self
            .agent_token
            .read_token()
            .map_err(describe_token_error)?;
        let channel = client::authorize_channel(channel, &token).map_err(describe_token_error)?;
        verify_token(channel.clone()).await?;
        Ok(Connection {
            channel,
            health_updates,
        })
    }

    async fn provide_service(&self, channel: AuthorizedChannel) {
        tracing::info!("{SERVICE_NAME} is serving");
        self.composition
            .set_service(SERVICE_NAME, Ok(Arc::new(channel)));
        self.health_reporter
            .set_service_status(SERVICE_NAME, ServingStatus::Serving)
            .await;
    }

    async fn withdraw_service(&self, reason: &str) {
        tracing::info!("waiting for {SERVICE_NAME}: {reason}");
        self.composition
            .set_service(SERVICE_NAME, Err(reason.into()));
        self.health_reporter
            .set_service_status(SERVICE_NAME, ServingStatus::NotServing)
            .await;
    }
}

async fn start_health_watch(channel: Channel) -> Result<Streaming<HealthCheckResponse>, String> {
    let request = HealthCheckRequest {
        service: SERVICE_NAME.into(),
    };
    match HealthClient::new(channel).watch(request).await {
        Ok(response) => Ok(response.into_inner()),
        Err(status) if refusal::get_reason(&status).is_some() => Err(status.message().into()),
        Err(_) => Err(UNREACHABLE.into()),
    }
}

/// Health needs no token, so only a real call shows whether the token is accepted.
async fn verify_token(channel: AuthorizedChannel) -> Result<(), String> {
    let request = ListCellsRequest {
        limit: Some(1),
        ..Default::default()
    };
    let Err(status) = DshEvalClient::new(channel).list_cells(request).await else {
        return Ok(());
    };
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => {
            Err("the service refused the agent token".into())
        }
        // Any other refusal comes after authentication.
        _ if refusal::get_reason(&status).is_some() => Ok(()),
        _ => Err(UNREACHABLE.into()),
    }
}

/// Returns the reason once the service stops serving.
async fn wait_until_unavailable(mut health_updates: Streaming<HealthCheckResponse>) -> String {
    loop {
        if let Err(reason) = expect_serving(&mut health_updates).await {
            return reason;
        }
    }
}

/// Waits for the next health update, and fails unless it is SERVING.
async fn expect_serving(health_updates: &mut Streaming<HealthCheckResponse>) -> Result<(), String> {
    let Ok(Some(update)) = health_updates.message().await else {
        return Err(UNREACHABLE.into());
    };
    if update.status() != health_check_response::ServingStatus::Serving {
        return Err("the service is starting or shutting down".into());
    }
    Ok(())
}
