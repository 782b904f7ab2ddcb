//! A harness definition.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::builtin::{BuiltIn, ProgramSpec};

/// How to run a harness: an operator's definition, or the default of a built-in harness.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HarnessDefinition {
    pub name: String,
    /// The built-in harness of which this is an installation. `None` for a custom program.
    #[serde(default)]
    pub builtin: Option<BuiltIn>,
    /// The program and its arguments. They are not passed through a shell.
    #[serde(default)]
    pub command: Vec<String>,
    /// The paths that the program may read, in addition to the system directories.
    #[serde(default)]
    pub read: Vec<PathBuf>,
    /// The version of a program that is not asked for its version.
    #[serde(default)]
    pub version: Option<String>,
    /// The optional settings that the program supports. A condition that uses another is refused.
    #[serde(default)]
    pub accepts: Vec<Setting>,
    /// The arguments of the program's login command.
    #[serde(default)]
    pub login: Vec<String>,
    /// The JSON files in its home directory that hold credentials, which it may refresh.
    #[serde(default)]
    pub logins: Vec<String>,
}

/// An optional setting of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Setting {
    Endpoint,
    Preset,
    Instructions,
    Skills,
}

impl HarnessDefinition {
    /// The default definition of a built-in harness.
    pub fn from_builtin(builtin: BuiltIn) -> Self {
        let mut definition = Self {
            name: builtin.spec().name.into(),
            builtin: Some(builtin),
            ..Self::default()
        };
        definition.apply_builtin_defaults();
        definition
    }

    /// Sets the fields that the table of built-in harnesses determines.
    pub fn apply_builtin_defaults(&mut self) {
        let Some(builtin) = self.builtin else {
            return;
        };
        self.accepts = vec![Setting::Endpoint, Setting::Instructions];

        let Some(program) = &builtin.spec().program else {
            return;
        };
        let to_strings = |values: &[&str]| values.iter().map(|&value| value.into()).collect();
        self.accepts.push(Setting::Skills);
        self.login = to_strings(program.login_arguments);
        self.logins = to_strings(program.login_files);
        if self.command.is_empty() {
            self.command.push(program.executable.into());
        }
    }

    /// The properties of its program. `None` for a custom program and for `openai-chat`.
    pub fn program_spec(&self) -> Option<&'static ProgramSpec> {
        self.builtin?.spec().program.as_ref()
    }
}
