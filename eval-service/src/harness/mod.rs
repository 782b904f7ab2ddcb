//! Harnesses: the programs that run a model as a subject or a judge, and how to run one round.

mod chat;
pub mod check;
pub mod content;
pub mod definition;
pub mod drivers;
pub mod home_hash;
pub mod host;
mod http;
pub mod keys;
pub mod launcher;
mod login;
pub mod program;
pub mod report;
pub mod session;
pub mod transcript;
