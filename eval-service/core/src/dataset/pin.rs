//! One version of one set.

/// One version of one set.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub registry: String,
    pub set: String,
    pub commit: String,
}

impl std::fmt::Display for Pin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{}/{} at {:.7}",
            self.registry, self.set, self.commit
        )
    }
}
