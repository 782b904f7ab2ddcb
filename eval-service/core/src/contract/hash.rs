//! The hashes that identify documents.

use std::io;

use serde_json::Value;
use sha2::{Digest, Sha256};

/// The SHA-256 of `bytes`, in lower-case hexadecimal.
pub fn hash_bytes(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn hash_reader(mut content: impl io::Read) -> io::Result<String> {
    let mut hasher = Sha256Writer::default();
    io::copy(&mut content, &mut hasher)?;
    Ok(hasher.into_hex())
}

/// Hashes the bytes that are written to it.
#[derive(Default)]
pub struct Sha256Writer(Sha256);

impl Sha256Writer {
    /// The hash, in lower-case hexadecimal.
    pub fn into_hex(self) -> String {
        hex::encode(self.0.finalize())
    }
}

impl io::Write for Sha256Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// RFC 8785 canonical JSON.
pub fn to_canonical_json(value: &Value) -> String {
    serde_json_canonicalizer::to_string(value).expect("parsed JSON holds only finite numbers")
}

/// The hash of an entire document, such as a plan.
pub fn hash_document(value: &Value) -> String {
    hash_bytes(to_canonical_json(value))
}

/// The hash of a declaration, which excludes its `notes`.
pub fn hash_condition(declaration: &Value) -> String {
    let mut hashed = declaration.clone();
    if let Some(members) = hashed.as_object_mut() {
        members.remove("notes");
    }
    hash_document(&hashed)
}
