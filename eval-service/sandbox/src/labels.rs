//! Whom a sandbox is for.

use strum::IntoStaticStr;

/// What runs in a sandbox. The names are the values of a container's `dsh-eval/role` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    #[strum(serialize = "player")]
    Subject,
    Judge,
    Probe,
    Setup,
    Readiness,
    /// A readiness round that a cell requests while it still holds its own sandbox.
    #[strum(serialize = "second-opinion")]
    ReadinessRecheck,
    Version,
    #[strum(serialize = "check")]
    DatasetCheck,
    #[strum(serialize = "pin")]
    ImagePin,
}

#[derive(Clone, Debug)]
pub struct Labels {
    pub role: Role,
    pub run_id: Option<String>,
    pub cell_id: Option<String>,
}

impl From<Role> for Labels {
    fn from(role: Role) -> Self {
        Self {
            role,
            run_id: None,
            cell_id: None,
        }
    }
}
