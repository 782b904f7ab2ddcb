//! The names of the programs.

/// One of the programs that this package builds.
#[derive(Clone, Copy)]
pub enum Program {
    Cli,
    Service,
    Gateway,
}

impl Program {
    /// The name of the program's executable.
    pub fn name(self) -> &'static str {
        match self {
            Program::Cli => "dsh-eval",
            Program::Service => "eval-service",
            Program::Gateway => "tool-gateway",
        }
    }
}
