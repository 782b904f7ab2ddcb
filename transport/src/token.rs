//! Locating the home directory and the two bearer tokens.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};

/// The privilege that a token authenticates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Agent,
    Operator,
}

impl Role {
    /// The environment variable that supplies the token. With `_FILE` appended, it names a file.
    pub fn variable_name(self) -> &'static str {
        match self {
            Role::Agent => "DSH_EVAL_AGENT_TOKEN",
            Role::Operator => "DSH_EVAL_OPERATOR_TOKEN",
        }
    }

    /// The file in the home directory that holds the token when none is supplied.
    pub fn file_name(self) -> &'static str {
        match self {
            Role::Agent => "agent.token",
            Role::Operator => "operator.token",
        }
    }
}

/// Where one token is read from.
#[derive(Clone)]
pub enum TokenSource {
    /// The value of the role's environment variable.
    Variable(Role, String),
    /// The file that the role's `_FILE` variable names.
    SuppliedFile(Role, PathBuf),
    /// The default file in the home directory, which any process of this user can read.
    Home(Role, PathBuf),
}

impl TokenSource {
    /// Selects the source for `role`: its variable, else its `_FILE` variable, else `home`.
    pub fn from_environment(role: Role, home: &Path) -> Self {
        if let Some(token) = get_nonempty_variable(role.variable_name()) {
            Self::Variable(role, token)
        } else if let Some(file) = get_nonempty_variable(&format!("{}_FILE", role.variable_name()))
        {
            Self::SuppliedFile(role, file.into())
        } else {
            Self::Home(role, home.join(role.file_name()))
        }
    }

    /// Reads the token. It is not cached, since the service may write its file after a client has
    /// started.
    pub fn read_token(&self) -> Result<String> {
        let (Self::Variable(role, _) | Self::SuppliedFile(role, _) | Self::Home(role, _)) = self;
        let variable_name = role.variable_name();

        let content = match self {
            Self::Variable(_, token) => token.clone(),
            Self::SuppliedFile(_, file) => fs::read_to_string(file)
                .with_context(|| format!("read the file that {variable_name}_FILE names"))?,
            Self::Home(_, file) => fs::read_to_string(file).map_err(|_| {
                anyhow!(
                    "no {} in the home: start the service, or set DSH_EVAL_HOME or {variable_name}",
                    role.file_name()
                )
            })?,
        };

        let token = content.trim();
        ensure!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token for {variable_name} must be printable ASCII without spaces"
        );
        Ok(token.to_owned())
    }
}

/// Returns the absolute path of the home directory: `explicit_home`, else `$DSH_EVAL_HOME`, else
/// `$DSH_HOME/state/eval`, else `dsh-eval` in the user's data directory.
pub fn resolve_home(explicit_home: Option<PathBuf>) -> Result<PathBuf> {
    let directory = if let Some(directory) = explicit_home {
        directory
    } else if let Some(directory) = get_nonempty_variable("DSH_EVAL_HOME") {
        directory.into()
    } else if let Some(dsh_home) = get_nonempty_variable("DSH_HOME") {
        Path::new(&dsh_home).join("state/eval")
    } else {
        dirs::data_dir()
            .context("there is no state directory: set DSH_EVAL_HOME or DSH_HOME")?
            .join("dsh-eval")
    };
    Ok(std::path::absolute(directory)?)
}

fn get_nonempty_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
