//! The tower middleware stack that both servers run in front of their routes, one middleware a
//! file. [`apply_middleware`] stacks them.

mod admission;
mod authenticate;
mod concurrency;
mod deadline;
mod layers;
mod origin;
mod rejection;
mod respond;
mod telemetry;
#[cfg(test)]
mod tests;

pub use self::{
    concurrency::{AttachPermit, ConcurrencyLimit, ConcurrencyLimitLayer, Permit},
    layers::apply_middleware,
};
