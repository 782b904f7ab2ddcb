//! Instructions, skills and MCP servers. Each is stored once, and a condition names it by its hash.

mod layout;
mod mcp;
mod stored;
mod upload;

pub use layout::{MCP_FILE, NO_INSTRUCTIONS, SKILLS_DIRECTORY};
pub use mcp::McpServer;
pub use stored::{Content, StoredContent};
pub use upload::{ContentFiles, NamedFile, SkillFile, StagedContent};
