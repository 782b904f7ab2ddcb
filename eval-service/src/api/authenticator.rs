//! Authentication for the lab's pages.
//!
//! A browser sends its cookies to every port of a host, so any local server may receive the session
//! cookie. The cookie therefore authorizes only reads. A write also needs a key, which the page
//! receives once, at sign-in, and keeps in its origin's storage.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, header};
use axum_extra::extract::cookie::{Cookie, SameSite};
use dsh_eval_core::{
    clock::{self, Millis},
    text::{HEX, generate_random_text},
};
use dsh_eval_transport::guard::{is_same_token, parse_bearer_token};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::Sha256;

use super::paths::SIGN_IN_PATH;

const SESSION_LIFETIME: Duration = Duration::from_hours(14 * 24);
const LINK_LIFETIME: Duration = Duration::from_hours(24);
const MAX_UNUSED_LINKS: usize = 100;
const WRITE_KEY_HEADER: &str = "x-lab-key";

/// Issues and checks sessions. They are signed with the operator token, so they survive a restart
/// and end when the token changes.
pub struct Authenticator {
    operator_token: String,
    /// Newest first.
    unused_links: Mutex<VecDeque<SignInLink>>,
}

/// What a request wants to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Permission {
    Read,
    Write,
}

/// The credentials of a browser that has signed in.
pub struct Session {
    pub cookie: Cookie<'static>,
    pub write_key: String,
}

struct SignInLink {
    code: String,
    created_at: Instant,
}

impl Authenticator {
    pub fn new(operator_token: String) -> Self {
        Self {
            operator_token,
            unused_links: Mutex::default(),
        }
    }

    /// Returns a single-use sign-in path. Its code is in the fragment, which reaches no log or
    /// link preview.
    pub fn create_link(&self) -> String {
        let code = generate_random_text(HEX, 48);
        let path = format!("{SIGN_IN_PATH}#{code}");

        let mut links = self.unused_links.lock();
        links.push_front(SignInLink {
            code,
            created_at: Instant::now(),
        });
        links.truncate(MAX_UNUSED_LINKS);
        path
    }

    /// Starts a session if `secret` is the code of an unused link, or the operator token.
    pub fn create_session(&self, secret: &str, request_headers: &HeaderMap) -> Option<Session> {
        if !self.redeem_link(secret) && !is_same_token(secret, &self.operator_token) {
            return None;
        }

        let expires_at = clock::get_current_time() + SESSION_LIFETIME.as_millis() as Millis;
        let session_id = format!("{expires_at}.{}", generate_random_text(HEX, 16));
        let value = format!(
            "{session_id}.{}",
            self.compute_signature("read", &session_id)
        );
        Some(Session {
            cookie: self.build_cookie(value, SESSION_LIFETIME, request_headers),
            write_key: self.compute_signature("write", &session_id),
        })
    }

    /// Returns a cookie that removes the session cookie from the browser.
    pub fn create_removal_cookie(&self, request_headers: &HeaderMap) -> Cookie<'static> {
        self.build_cookie(String::new(), Duration::ZERO, request_headers)
    }

    /// Whether `headers` have the operator token, or a session that grants `permission`.
    pub fn is_authorized(&self, headers: &HeaderMap, permission: Permission) -> bool {
        if let Some(token) = parse_bearer_token(get_header(headers, header::AUTHORIZATION.as_str()))
            && is_same_token(token, &self.operator_token)
        {
            return true;
        }

        let Some(session_id) = self.verify_session_cookie(headers) else {
            return false;
        };
        match permission {
            Permission::Read => true,
            Permission::Write => {
                let expected_key = self.compute_signature("write", &session_id);
                is_same_token(get_header(headers, WRITE_KEY_HEADER), &expected_key)
            }
        }
    }

    /// Returns the session id if the cookie `<expiry time>.<nonce>.<signature>` is valid.
    fn verify_session_cookie(&self, headers: &HeaderMap) -> Option<String> {
        let value = find_cookie(headers, &self.derive_cookie_name())?;
        let (session_id, signature) = value.rsplit_once('.')?;
        let (expires_at, _) = session_id.split_once('.')?;

        let is_unexpired = clock::get_current_time() < expires_at.parse().ok()?;
        let is_authentic = is_same_token(signature, &self.compute_signature("read", session_id));
        (is_unexpired && is_authentic).then(|| session_id.to_owned())
    }

    /// Removes the link with `code`. Returns whether it existed and had not expired.
    fn redeem_link(&self, code: &str) -> bool {
        let mut links = self.unused_links.lock();
        let Some(index) = links
            .iter()
            .position(|link| is_same_token(code, &link.code))
        else {
            return false;
        };
        links
            .remove(index)
            .is_some_and(|link| link.created_at.elapsed() < LINK_LIFETIME)
    }

    fn compute_signature(&self, purpose: &str, session_id: &str) -> String {
        let mut mac = Hmac::<Sha256>::new_from_slice(self.operator_token.as_bytes())
            .expect("HMAC takes a key of any length");
        mac.update(format!("{purpose}:{session_id}").as_bytes());
        hex::encode(mac.finalize().into_bytes())
    }

    /// The name depends on the token, so that two services on one host have separate cookies.
    fn derive_cookie_name(&self) -> String {
        format!("dsh_eval_{:.8}", self.compute_signature("name", ""))
    }

    fn build_cookie(
        &self,
        value: String,
        lifetime: Duration,
        request_headers: &HeaderMap,
    ) -> Cookie<'static> {
        let origin = get_header(request_headers, header::ORIGIN.as_str());
        Cookie::build((self.derive_cookie_name(), value))
            .path("/")
            .max_age(
                lifetime
                    .try_into()
                    .expect("a session's lifetime is in range"),
            )
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(origin.starts_with("https:"))
            .build()
    }
}

/// Returns the value of the cookie `name`.
///
/// `CookieJar` ignores a header that is not ASCII, and any other local server can set such a cookie.
pub fn find_cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let cookie = headers
        .get_all(header::COOKIE)
        .iter()
        .flat_map(|header| Cookie::split_parse(String::from_utf8_lossy(header.as_bytes())))
        .flatten()
        .find(|cookie| cookie.name() == name)?;
    Some(cookie.value().to_owned())
}

/// Returns the header `name`, or `""` if it is absent or not ASCII.
fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn session_cookie_is_accepted_beside_a_non_ascii_cookie() {
        let authenticator = Authenticator::new("token".into());
        let mut headers = HeaderMap::new();
        let session = authenticator.create_session("token", &headers).unwrap();

        let cookies = format!("other=中文; {}", session.cookie.stripped());
        headers.insert(
            header::COOKIE,
            HeaderValue::from_bytes(cookies.as_bytes()).unwrap(),
        );
        assert!(authenticator.is_authorized(&headers, Permission::Read));
        assert!(!authenticator.is_authorized(&headers, Permission::Write));
    }
}
