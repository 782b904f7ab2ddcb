//! Fixtures and helpers that the end-to-end tests and the benchmarks share.

mod assertions;
mod deployment;
pub mod fixtures;
pub mod gate;
mod json;
pub mod mcp;
pub mod model;
mod network;
pub mod plugin;
pub mod process;
pub mod repo;

pub use self::{
    assertions::{assert_contains_all, wait_until},
    deployment::TestDeployment,
    json::{expect_array, expect_string, get_column, override_members},
    network::{HttpResponse, connect_grpc, send_http_request},
    process::{CLI, GATEWAY, SERVICE, format_output, get_required_path, split_arguments},
    repo::PROBE,
};
