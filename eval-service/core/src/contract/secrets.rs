//! Keeping secrets out of conditions, which models read and bundles carry.

use serde_json::Value;

/// A longer name in mixed case, or in lower case with digits, is treated as a pasted key.
const MAX_MIXED_NAME_BYTES: usize = 23;

/// What is wrong, if a condition's document holds a value that should be kept secret. It quotes
/// nothing.
pub fn find_exposed_secret(document: &Value) -> Option<&'static str> {
    if !document["env"]["keys"]
        .as_array()
        .into_iter()
        .flatten()
        .all(is_variable_name)
    {
        Some(
            "env.keys (--env) takes only a variable's name, such as OPENAI_API_KEY; \
             set its value where the service runs",
        )
    } else if document["model"]["endpoint"]
        .as_str()
        .is_some_and(has_credentials)
    {
        Some(
            "its endpoint holds a user, a password or a key; \
             pass a key by its variable's name instead, with --env NAME",
        )
    } else {
        None
    }
}

/// Removes from a document what [`find_exposed_secret`] would report.
pub fn remove_secrets(document: &mut Value) {
    if let Some(names) = document
        .pointer_mut("/env/keys")
        .and_then(Value::as_array_mut)
    {
        names.retain(is_variable_name);
    }
    if let Some(endpoint) = document
        .pointer_mut("/model/endpoint")
        .filter(|endpoint| endpoint.as_str().is_some_and(has_credentials))
    {
        *endpoint = Value::Null;
    }
}

/// Whether a variable, header or parameter of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    [
        "key",
        "token",
        "secret",
        "password",
        "authorization",
        "signature",
    ]
    .iter()
    .any(|keyword| name.contains(keyword))
        || ["sig", "auth"].contains(&name.as_str())
}

/// A value that is not a string is left for the schema to report.
fn is_variable_name(name: &Value) -> bool {
    let name = name.as_str().unwrap_or_default().as_bytes();
    let has_any = |kind: fn(&u8) -> bool| name.iter().any(kind);
    let is_mixed = has_any(u8::is_ascii_lowercase)
        && (has_any(u8::is_ascii_uppercase) || has_any(u8::is_ascii_digit));
    name.iter()
        .all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
        && !(is_mixed && name.len() > MAX_MIXED_NAME_BYTES)
}

/// An endpoint may lack its scheme, and a password may hold any character, so a URL parser cannot
/// be used.
pub fn has_credentials(endpoint: &str) -> bool {
    let rest = endpoint
        .split_once("://")
        .map_or(endpoint, |(_, rest)| rest);
    // "user:pass/word@host" has a user, but "host:8080/models/@scope" has none.
    let has_user = rest
        .split_once('@')
        .is_some_and(|(before, _)| match before.split_once('/') {
            Some((host, _)) => host
                .rsplit_once(':')
                .is_some_and(|(_, port)| port.parse::<u16>().is_err()),
            None => true,
        });
    let mut parameters =
        form_urlencoded::parse(rest.split_once('?').unwrap_or_default().1.as_bytes());
    has_user || parameters.any(|(name, _)| is_secret_name(&name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn remove_secrets_keeps_other_values() {
        let keys = json!([
            "http_proxy",
            "AWS_S3_SECRET_ACCESS_KEY_FOR_CI",
            "hf_QWErtyUIOpasDFGhjkLZXcvbnm",
            "K=v"
        ]);
        let mut document = json!({
            "model": {"declared": "m", "endpoint": "http://me:pw@host"},
            "env": {"keys": keys},
        });
        remove_secrets(&mut document);
        assert_eq!(
            document,
            json!({"model": {"declared": "m", "endpoint": null}, "env": {"keys": [keys[0], keys[1]]}})
        );
    }

    #[test]
    fn only_endpoints_with_credentials_are_detected() {
        for endpoint in [
            "http://me:pw@host/v1",
            "token@host",
            "https://me:p/w@host",
            "https://host/v1?Api-Key=x",
        ] {
            assert!(has_credentials(endpoint), "{endpoint}");
        }
        for endpoint in [
            "default",
            "https://host/?design=x",
            "http://[::1]:80/v1",
            "https://host:8080/@scope/v1",
            "https://host/?api-version=1",
        ] {
            assert!(!has_credentials(endpoint), "{endpoint}");
        }
    }
}
