//! An annotation on an attempt.

use serde_json::Value;

use crate::clock::Millis;

pub struct Annotation {
    pub attempt: u32,
    pub ns: String,
    pub payload: Value,
    pub created_at: Millis,
    pub by: String,
}
