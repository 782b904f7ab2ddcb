//! Clients of the container engines, behind one trait.
//!
//! They are a crate of their own because their libraries expand to much code that only waits for
//! the network. The release profile leaves it unoptimised, which shortens the build.

mod docker;
pub mod engine;
mod kubernetes;

use std::{pin::Pin, sync::Arc};

use self::{docker::Docker, engine::Engine, kubernetes::Cluster};

pub use self::kubernetes::ClusterOptions;

/// A connection in progress. It is boxed so that its code is compiled in this crate.
pub type PendingEngine = Pin<Box<dyn Future<Output = anyhow::Result<Arc<dyn Engine>>> + Send>>;

/// Creates a client of the Docker engine that the environment names.
pub fn connect_docker() -> anyhow::Result<Arc<dyn Engine>> {
    Ok(Arc::new(Docker::new()?))
}

/// Creates a client of the Kubernetes cluster that the environment names.
pub fn connect_kubernetes(options: ClusterOptions) -> PendingEngine {
    Box::pin(async {
        let cluster = Cluster::connect_cluster(options).await?;
        Ok(Arc::new(cluster) as Arc<dyn Engine>)
    })
}
