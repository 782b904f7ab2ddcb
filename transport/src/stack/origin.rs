//! Middleware that checks `Host` and `Origin`, against DNS rebinding and cross-site requests.

use std::{
    future,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    extract::Request,
    http::{Uri, header, uri::Authority},
};
use tokio_util::either::Either;
use tower::{BoxError, Layer, Service};

use super::rejection::Rejection;

/// Creates [`OriginCheck`] services.
#[derive(Clone)]
pub struct OriginCheckLayer {
    allowed_hosts: Arc<[String]>,
}

/// Rejects a request for an unknown host name, or from a page of another origin.
#[derive(Clone)]
pub struct OriginCheck<S> {
    inner: S,
    allowed_hosts: Arc<[String]>,
}

impl OriginCheckLayer {
    pub fn new(allowed_hosts: Vec<String>) -> Self {
        Self {
            allowed_hosts: allowed_hosts.into(),
        }
    }
}

impl<S> Layer<S> for OriginCheckLayer {
    type Service = OriginCheck<S>;

    fn layer(&self, inner: S) -> Self::Service {
        OriginCheck {
            inner,
            allowed_hosts: self.allowed_hosts.clone(),
        }
    }
}

impl<S: Service<Request, Error = BoxError>> Service<Request> for OriginCheck<S> {
    type Response = S::Response;
    type Error = BoxError;
    type Future = Either<S::Future, future::Ready<Result<S::Response, BoxError>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        match check_host_and_origin(&request, &self.allowed_hosts) {
            Ok(()) => Either::Left(self.inner.call(request)),
            Err(rejection) => Either::Right(future::ready(Err(rejection.into()))),
        }
    }
}

fn check_host_and_origin(request: &Request, allowed_hosts: &[String]) -> Result<(), Rejection> {
    let authority = get_authority(request).ok_or(Rejection::HostNotAllowed)?;
    if !is_allowed_host(authority.host(), allowed_hosts) {
        return Err(Rejection::HostNotAllowed);
    }

    let Some(origin) = request.headers().get(header::ORIGIN) else {
        return Ok(());
    };
    match origin.to_str().unwrap_or_default().parse::<Uri>() {
        Ok(origin) if origin.authority() == Some(&authority) => Ok(()),
        _ => Err(Rejection::OriginNotAllowed),
    }
}

/// HTTP/2 sends the authority in the URI, and HTTP/1 in the `Host` header.
fn get_authority(request: &Request) -> Option<Authority> {
    if let Some(authority) = request.uri().authority() {
        return Some(authority.clone());
    }
    let host = request.headers().get(header::HOST)?;
    host.to_str().ok()?.parse().ok()
}

fn is_allowed_host(host: &str, allowed_hosts: &[String]) -> bool {
    // DNS rebinding needs a name, so any literal address is safe.
    let is_ip_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    is_ip_address
        || host.eq_ignore_ascii_case("localhost")
        || allowed_hosts
            .iter()
            .any(|allowed_host| host.eq_ignore_ascii_case(allowed_host))
}
