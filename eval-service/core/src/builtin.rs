//! The table of built-in harnesses.
//!
//! To add one, add a [`BuiltIn`] variant with its entry in [`BuiltIn::spec`], and a driver file in
//! the service's `harness/drivers/`. The compiler reports a variant that lacks either.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// A harness that is available without a definition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "kebab-case")]
pub enum BuiltIn {
    ClaudeCode,
    Codex,
    Dsh,
    Kimi,
    OpenaiChat,
}

/// The constant properties of a built-in harness.
pub struct HarnessSpec {
    /// The value of a condition's `harness.name`.
    pub name: &'static str,
    /// The valid values of a condition's `permissions`. The first is the default.
    pub permissions: &'static [&'static str],
    /// Whether a condition may set `preset`.
    pub takes_preset: bool,
    /// Product and vendor names, which are masked in every answer that a judge reads.
    pub product_names: &'static [&'static str],
    /// Names of the vendor's model families, which are masked too.
    pub model_families: &'static [&'static str],
    /// Directories that it creates in a workspace. A judge is not shown their files.
    pub state_directories: &'static [&'static str],
    /// `None` if it has no program, and the service sends an HTTP request instead.
    pub program: Option<ProgramSpec>,
}

/// The constant properties of a built-in harness's program.
pub struct ProgramSpec {
    /// The name that is looked up in `PATH`.
    pub executable: &'static str,
    /// The oldest version that its driver supports.
    pub min_version: Option<Version>,
    /// The environment variable that names its home directory.
    pub home_variable: &'static str,
    /// The default path of its home directory in a container.
    pub container_home: &'static str,
    /// The file in its home directory from which it reads instructions.
    pub instructions_file: &'static str,
    /// The arguments of its login command. Empty if it has none.
    pub login_arguments: &'static [&'static str],
    /// The files in its home directory that the login command writes.
    pub login_files: &'static [&'static str],
    /// Environment variables that disable telemetry and updates, as names and values.
    pub environment: &'static [(&'static str, &'static str)],
    /// A substring of the names of its logs in `sessions/`, if token usage is read from them.
    pub log_name: Option<&'static str>,
    /// If it starts a sandbox of its own: the value of `permissions` that disables that sandbox.
    pub unsandboxed_permissions: Option<&'static str>,
}

/// The first two components of a program's version.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl BuiltIn {
    /// Its entry in the table.
    pub const fn spec(self) -> &'static HarnessSpec {
        match self {
            Self::ClaudeCode => &HarnessSpec {
                name: "claude-code",
                permissions: &["skip", "normal"],
                takes_preset: false,
                product_names: &["claude code", "claude-code", "claude", "anthropic"],
                model_families: &["opus", "sonnet", "haiku"],
                state_directories: &[".claude"],
                program: Some(ProgramSpec {
                    executable: "claude",
                    min_version: None,
                    home_variable: "CLAUDE_CONFIG_DIR",
                    container_home: "/creds/claude",
                    instructions_file: "CLAUDE.md",
                    login_arguments: &["auth", "login"],
                    login_files: &[".credentials.json"],
                    environment: &[
                        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
                        ("DISABLE_TELEMETRY", "1"),
                        ("DISABLE_AUTOUPDATER", "1"),
                    ],
                    log_name: None,
                    unsandboxed_permissions: None,
                }),
            },
            Self::Codex => &HarnessSpec {
                name: "codex",
                permissions: &["danger-full-access", "workspace-write", "read-only"],
                takes_preset: false,
                product_names: &["openai codex", "codex"],
                model_families: &[],
                state_directories: &[".codex"],
                program: Some(ProgramSpec {
                    executable: "codex",
                    min_version: None,
                    home_variable: "CODEX_HOME",
                    container_home: "/creds/codex",
                    instructions_file: "AGENTS.md",
                    login_arguments: &["login"],
                    login_files: &["auth.json"],
                    environment: &[],
                    log_name: Some("rollout-"),
                    unsandboxed_permissions: Some("danger-full-access"),
                }),
            },
            Self::Dsh => &HarnessSpec {
                name: "dsh",
                permissions: &["unrestricted"],
                takes_preset: true,
                product_names: &["deepseek-harness", "deepseek harness", "deepseek", "dsh"],
                model_families: &[],
                state_directories: &[".dsh"],
                program: Some(ProgramSpec {
                    executable: "dsh",
                    // Older versions have no event stream, and cannot resume a session.
                    min_version: Some(Version { major: 0, minor: 2 }),
                    home_variable: "DSH_HOME",
                    container_home: "/creds/dsh",
                    instructions_file: "AGENTS.md",
                    login_arguments: &[],
                    login_files: &[],
                    environment: &[("DSH_TELEMETRY_DISABLED", "1")],
                    log_name: Some("session.v"),
                    unsandboxed_permissions: None,
                }),
            },
            Self::Kimi => &HarnessSpec {
                name: "kimi",
                permissions: &["auto-approve"],
                takes_preset: false,
                product_names: &["kimi-cli", "kimi", "moonshot"],
                model_families: &[],
                state_directories: &[".kimi", ".kimi-code"],
                program: Some(ProgramSpec {
                    executable: "kimi",
                    min_version: None,
                    home_variable: "KIMI_CODE_HOME",
                    container_home: "/creds/kimi",
                    instructions_file: "AGENTS.md",
                    login_arguments: &["login"],
                    login_files: &["credentials/kimi-code.json"],
                    environment: &[
                        ("KIMI_DISABLE_TELEMETRY", "1"),
                        ("KIMI_CODE_NO_AUTO_UPDATE", "1"),
                        ("KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START", "0"),
                    ],
                    log_name: Some("wire.jsonl"),
                    unsandboxed_permissions: None,
                }),
            },
            Self::OpenaiChat => &HarnessSpec {
                name: "openai-chat",
                permissions: &["unrestricted"],
                takes_preset: false,
                product_names: &["openai", "chatgpt"],
                model_families: &["gpt"],
                state_directories: &[],
                program: None,
            },
        }
    }

    /// Every built-in harness.
    pub fn iter() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    /// The built-in harness whose name is `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::iter().find(|builtin| builtin.spec().name == name)
    }
}

impl Version {
    /// Parses the start of a version such as `0.2.1-rc.2`.
    pub fn from_prefix(version: &str) -> Option<Self> {
        let (major, rest) = version.split_once('.')?;
        let minor = rest
            .split(|character: char| !character.is_ascii_digit())
            .next()?;
        Some(Self {
            major: major.parse().ok()?,
            minor: minor.parse().ok()?,
        })
    }
}

/// The built-in harness `name`, if it has a program. The condition format fixes the `permissions`
/// and `preset` of these harnesses only; those of any other are checked at provisioning.
pub fn find_program_harness(name: &str) -> Option<&'static HarnessSpec> {
    let spec = BuiltIn::from_name(name)?.spec();
    spec.program.is_some().then_some(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_in_table_equals_serialized_name() {
        for builtin in BuiltIn::iter() {
            assert_eq!(serde_json::json!(builtin), builtin.spec().name);
            assert_eq!(BuiltIn::from_name(builtin.spec().name), Some(builtin));
        }
    }
}
