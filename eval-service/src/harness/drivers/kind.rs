//! Selects the driver of a harness.

use dsh_eval_core::{
    builtin::{BuiltIn, ProgramSpec},
    model::harness::HarnessDefinition,
};

use super::{claude::Claude, codex::Codex, driver::Driver, dsh::Dsh, kimi::Kimi};

/// How a round of a harness is run.
#[derive(Clone, Copy)]
pub enum HarnessKind {
    /// A built-in program, whose driver builds its command line and parses its output.
    Program {
        driver: &'static dyn Driver,
        spec: &'static ProgramSpec,
    },
    /// One request to an OpenAI-compatible endpoint.
    Chat,
    /// An operator's program, of which only the exit code and the raw output are known.
    Custom,
}

impl HarnessKind {
    pub fn from_definition(harness: &HarnessDefinition) -> Self {
        let driver: &'static dyn Driver = match harness.builtin {
            None => return Self::Custom,
            Some(BuiltIn::OpenaiChat) => return Self::Chat,
            Some(BuiltIn::ClaudeCode) => &Claude,
            Some(BuiltIn::Codex) => &Codex,
            Some(BuiltIn::Dsh) => &Dsh,
            Some(BuiltIn::Kimi) => &Kimi,
        };
        let spec = harness
            .program_spec()
            .expect("the table has a program for each harness that has a driver");
        Self::Program { driver, spec }
    }

    pub fn is_chat(self) -> bool {
        matches!(self, Self::Chat)
    }

    /// Whether a second stage can continue the session of the first.
    pub fn can_resume(self) -> bool {
        !self.is_chat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_builtin_program_has_a_driver() {
        for builtin in BuiltIn::iter() {
            let kind = HarnessKind::from_definition(&HarnessDefinition::from_builtin(builtin));
            let has_driver = matches!(kind, HarnessKind::Program { .. });
            assert_eq!(has_driver, builtin.spec().program.is_some(), "{builtin:?}");
        }
    }
}
