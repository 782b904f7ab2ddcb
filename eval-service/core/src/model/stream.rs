//! The output streams of a program.

/// The stream on which a program wrote a chunk of output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}
