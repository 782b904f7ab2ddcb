//! Errors as HTTP responses.

use askama::Template;
use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use dsh_eval_core::{error::Error, reason::Reason};
use tonic::{Code, Status};

use super::page::Page;

#[derive(Template)]
#[template(path = "refusal.html")]
struct ErrorView<'a> {
    page: &'a Page,
    message: &'a str,
}

/// The error for an unknown page or form.
pub fn create_page_not_found() -> Error {
    Error::not_found(Reason::PageNotFound, "there is no such page")
}

/// Responds with an error page.
pub fn to_html_response(page: &Page, status: &Status) -> Response {
    let view = ErrorView {
        page,
        message: status.message(),
    };
    (to_http_status(status), Html(view.to_string())).into_response()
}

/// Responds with the plain message, which the page's script displays in the form.
pub fn to_text_response(status: &Status) -> Response {
    (to_http_status(status), status.message().to_owned()).into_response()
}

fn to_http_status(status: &Status) -> StatusCode {
    match status.code() {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted | Code::FailedPrecondition => StatusCode::CONFLICT,
        Code::ResourceExhausted | Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
