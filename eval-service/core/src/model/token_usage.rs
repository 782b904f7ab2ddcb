//! Token counts.

use serde::Serialize;
use serde_json::Value;

/// `input_tokens` excludes the tokens that were read from or written to a cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
}

impl TokenUsage {
    /// Reads the counts under these keys: input, output, cache reads and cache writes.
    pub fn from_json(counts: &Value, keys: [&str; 4]) -> Option<Self> {
        counts
            .is_object()
            .then(|| Self::from(keys.map(|key| counts[key].as_u64().unwrap_or(0))))
    }

    /// For reports in which input includes the cached tokens.
    pub fn without_cached_input(self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(
                self.cache_read_tokens
                    .saturating_add(self.cache_write_tokens),
            ),
            ..self
        }
    }

    pub fn saturating_add(self, other: Self) -> Self {
        self.combine_counts(other, u64::saturating_add)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        self.combine_counts(other, u64::saturating_sub)
    }

    pub fn total(self) -> u64 {
        self.to_array().into_iter().fold(0, u64::saturating_add)
    }

    fn to_array(self) -> [u64; 4] {
        [
            self.input_tokens,
            self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
        ]
    }

    fn combine_counts(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self::from(std::array::from_fn(|kind| {
            operation(self.to_array()[kind], other.to_array()[kind])
        }))
    }
}

impl From<[u64; 4]> for TokenUsage {
    fn from(
        [
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
        ]: [u64; 4],
    ) -> Self {
        Self {
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
        }
    }
}
