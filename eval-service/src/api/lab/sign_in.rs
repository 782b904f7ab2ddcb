//! Signing in and out, and the middleware that requires a session.

use askama::Template;
use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use axum_extra::extract::CookieJar;

use super::{fields::Fields, page::Page};
use crate::api::{authenticator::Permission, handler::Handler, paths::SIGN_IN_PATH};

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInView<'a> {
    page: &'a Page,
}

/// Rejects a request that has neither the operator token nor a sufficient session.
pub async fn require_operator(
    State(handler): State<Handler>,
    page: Page,
    request: Request,
    next: Next,
) -> Response {
    let permission = if request.method().is_safe() {
        Permission::Read
    } else {
        Permission::Write
    };
    if handler
        .authenticator
        .is_authorized(request.headers(), permission)
    {
        return next.run(request).await;
    }

    let body = match permission {
        Permission::Read => render_form(page).await.into_response(),
        Permission::Write => {
            let message = page.translate("Sign in again in another tab, then repeat this.");
            message.into_response()
        }
    };
    (
        StatusCode::UNAUTHORIZED,
        [(header::WWW_AUTHENTICATE, "Bearer")],
        body,
    )
        .into_response()
}

/// Responds with the sign-in page.
pub async fn render_form(page: Page) -> Html<String> {
    Html(SignInView { page: &page }.to_string())
}

/// Sets the session cookie, and responds with the write key.
pub async fn sign_in(
    State(handler): State<Handler>,
    page: Page,
    headers: HeaderMap,
    form: Fields,
) -> Response {
    let Some(session) = handler
        .authenticator
        .create_session(form.get_text("token"), &headers)
    else {
        let message = page
            .translate("That is not the operator token, or the link has been used or has expired.");
        return (StatusCode::UNAUTHORIZED, message).into_response();
    };
    (CookieJar::new().add(session.cookie), session.write_key).into_response()
}

/// Removes the session cookie, and responds with the path to navigate to.
pub async fn sign_out(State(handler): State<Handler>, headers: HeaderMap) -> Response {
    let cookie = handler.authenticator.create_removal_cookie(&headers);
    (CookieJar::new().add(cookie), SIGN_IN_PATH).into_response()
}
