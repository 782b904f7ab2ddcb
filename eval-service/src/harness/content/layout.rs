//! The names under which content is stored.

/// The prefix of a hash that names stored content.
pub const HASH_PREFIX: &str = "sha256:";
/// The value of a condition's `instructions` if it has none.
pub const NO_INSTRUCTIONS: &str = "none";
/// The MCP servers' file, in a pack and in a custom harness's home.
pub const MCP_FILE: &str = "mcp.json";
/// The skills' directory, in a pack and in a harness's home.
pub const SKILLS_DIRECTORY: &str = "skills";
