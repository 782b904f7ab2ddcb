//! Git URLs.

/// Whether git would read this as a URL: `scheme://…`, or `host:path` with no slash before the
/// colon.
pub fn is_url(repository: &str) -> bool {
    repository
        .split_once(':')
        .is_some_and(|(before, _)| !before.is_empty() && !before.contains('/'))
}

/// A URL without its user and password.
pub fn strip_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.into();
    };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!(
        "{scheme}://{}",
        &rest[authority.rfind('@').map_or(0, |index| index + 1)..]
    )
}
