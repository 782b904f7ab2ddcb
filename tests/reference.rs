//! The generated reference documentation is current.
