//! gRPC and HTTP clients.

use dsh_eval_transport::client::{self, AuthorizedChannel};

/// The status code and body of an HTTP response.
#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub body: String,
}

/// Opens a gRPC channel that sends `token` as its bearer token.
pub async fn connect_grpc(url: &str, token: &str) -> AuthorizedChannel {
    let channel = client::create_endpoint(url)
        .unwrap()
        .connect()
        .await
        .unwrap();
    client::authorize_channel(channel, token).unwrap()
}

/// Sends a POST request if there is a `body`, and a GET request otherwise.
pub fn send_http_request(url: &str, headers: &[(&str, &str)], body: Option<&str>) -> HttpResponse {
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .build()
        .into();

    let mut request = ureq::http::Request::builder().uri(url);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let mut response = match body {
        Some(body) => agent.run(request.method("POST").body(body).unwrap()),
        None => agent.run(request.method("GET").body(()).unwrap()),
    }
    .unwrap();

    HttpResponse {
        status: response.status().as_u16(),
        body: response.body_mut().read_to_string().unwrap(),
    }
}
