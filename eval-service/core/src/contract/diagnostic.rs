//! Errors and warnings about a document.

use crate::text::truncate_text;

const MAX_DIAGNOSTIC_BYTES: usize = 500;

/// One finding about a document.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub code: String,
    pub message: String,
    pub condition: Option<String>,
}

impl Diagnostic {
    pub fn new(code: &str, message: impl AsRef<str>) -> Self {
        Self {
            code: code.into(),
            message: truncate_text(message.as_ref(), MAX_DIAGNOSTIC_BYTES),
            condition: None,
        }
    }

    pub fn with_condition(self, condition: &str) -> Self {
        Self {
            condition: Some(condition.into()),
            ..self
        }
    }
}

/// Everything that was diagnostic. Errors stop a plan from running; warnings mark what is
/// unresolved.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

impl Findings {
    pub fn add_error(&mut self, code: &str, message: impl AsRef<str>) {
        self.errors.push(Diagnostic::new(code, message));
    }

    pub fn add_warning(&mut self, code: &str, message: impl AsRef<str>) {
        self.warnings.push(Diagnostic::new(code, message));
    }

    pub fn add_all(&mut self, other: Findings) {
        self.errors.extend(other.errors);
        self.warnings.extend(other.warnings);
    }

    /// Adds findings that concern one condition.
    pub fn add_all_for_condition(&mut self, condition: &str, other: &Findings) {
        self.errors.extend(
            other
                .errors
                .iter()
                .map(|diagnostic| diagnostic.clone().with_condition(condition)),
        );
        self.warnings.extend(
            other
                .warnings
                .iter()
                .map(|diagnostic| diagnostic.clone().with_condition(condition)),
        );
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.errors
            .iter()
            .chain(&self.warnings)
            .any(|diagnostic| diagnostic.code == code)
    }
}
