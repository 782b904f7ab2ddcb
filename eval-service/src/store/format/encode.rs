//! The stored JSON of values that are also hashed or returned to callers.

use dsh_eval_core::{
    contract::hash::hash_document,
    files::blob::StoredFile,
    model::{attempt::Attempt, harness::HarnessDefinition},
};
use serde_json::{Value, json};

use super::{
    attempt::StoredAttempt, convert::convert_each, files::StoredFileEntry,
    library::StoredHarnessDefinition,
};

/// Encodes an attempt as `GetCell` returns it.
pub fn encode_attempt(attempt: &Attempt) -> Value {
    json!(StoredAttempt::from(attempt))
}

/// Encodes a file list as it is hashed into a setup cache key or a skill pack's name.
pub fn encode_files<'a>(files: impl IntoIterator<Item = &'a StoredFile>) -> Value {
    let entries: Vec<StoredFileEntry> = convert_each(files);
    json!(entries)
}

/// Computes the hash that a lock stores, so that a changed definition makes the lock stale.
///
/// A new key would make every existing lock stale, so omit a new field when it has its default.
pub fn hash_harness_definition(definition: &HarnessDefinition) -> String {
    hash_document(&json!(StoredHarnessDefinition::from(definition)))
}

#[cfg(test)]
mod tests {
    use dsh_eval_core::builtin::BuiltIn;

    use super::*;

    #[test]
    fn builtin_hashes_match_format_1() {
        let cases = [
            (
                BuiltIn::ClaudeCode,
                "d0a888c6040b1560785b7509fe90d69c25edabf87c975a2151c55ab2649859b5",
            ),
            (
                BuiltIn::Codex,
                "fd9f525781e8b45e669778944dbab3214db8cf922ba9f7c03400317c981eb518",
            ),
            (
                BuiltIn::Dsh,
                "f559aa12434a9d45707e806a142900b156d769ad22077b6072f3506626d8dabe",
            ),
            (
                BuiltIn::Kimi,
                "bf25c33daffaf1d710c29c0b8bf7aebadd860b13358f17a0a5b9b791f15b91f4",
            ),
            (
                BuiltIn::OpenaiChat,
                "b04e8c9313eebdee01ed3b82a3c41e71841a31e5c65fc4d006774d4282120ac0",
            ),
        ];
        for (builtin, expected) in cases {
            let definition = HarnessDefinition::from_builtin(builtin);
            assert_eq!(
                hash_harness_definition(&definition),
                expected,
                "{builtin:?}"
            );
        }
    }

    #[test]
    fn custom_hash_matches_format_1() {
        let definition: HarnessDefinition = serde_json::from_value(json!({
            "name": "custom",
            "command": ["/bin/sh", "-c", "{model}"],
            "read": ["/usr"],
            "version": "1.0",
            "accepts": ["skills", "endpoint", "preset", "instructions"],
            "login": ["login"],
            "logins": ["auth.json"],
        }))
        .unwrap();
        assert_eq!(
            hash_harness_definition(&definition),
            "7a8b0f70a1efa8221779ad4dbcb091bbc23228eb452a4af4d52b21aa4898ab15"
        );
    }
}
