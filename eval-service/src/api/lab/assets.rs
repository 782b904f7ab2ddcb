//! The lab's static files.

pub const STYLESHEET: &str = include_str!("assets/lab.css");
pub const SCRIPT: &str = include_str!("assets/lab.js");
pub const ICON: &str = include_str!("assets/icon.svg");
