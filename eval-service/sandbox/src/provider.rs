//! Choosing where a sandbox runs: on this machine, or in a container.

use std::sync::Arc;

use dsh_eval_core::{
    error::{Error, Result},
    model::confinement::Confinement,
    reason::Reason,
};

use crate::{
    container::{Containers, EngineKind},
    interface::{Sandbox, SandboxSpec},
    local::LocalExecutor,
};

pub struct Sandboxes {
    local: LocalExecutor,
    /// `None` without an engine.
    containers: Option<Arc<Containers>>,
}

impl Sandboxes {
    pub fn new(local: LocalExecutor, containers: Option<Arc<Containers>>) -> Self {
        Self { local, containers }
    }

    pub fn local(&self) -> &LocalExecutor {
        &self.local
    }

    pub fn containers(&self) -> Option<&Arc<Containers>> {
        self.containers.as_ref()
    }

    pub fn require_containers(&self) -> Result<&Arc<Containers>> {
        let message = "this needs a container, and the service has no engine: \
                       an operator starts it with --executor docker or kubernetes";
        self.containers
            .as_ref()
            .ok_or_else(|| Error::failed_precondition(Reason::UnitUnavailable, message))
    }

    pub fn create_sandbox(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>> {
        match &spec.view.unit {
            Some(unit) => self.require_containers()?.create_sandbox(unit, spec),
            None => {
                self.require_engine_hidden()?;
                self.local.create_sandbox(spec.view)
            }
        }
    }

    /// Access to a Docker engine gives control of its machine, and only namespaces reliably hide
    /// its socket.
    pub fn require_engine_hidden(&self) -> Result<()> {
        let has_socket = self
            .containers
            .as_ref()
            .is_some_and(|containers| containers.options.executor == EngineKind::Docker);
        if has_socket && self.local.confinement() != Confinement::Namespaces {
            let message = "outside a container, a program could reach this service's \
             Docker engine: \
                           give the plan a unit, and judge with openai-chat";
            return Err(Error::failed_precondition(Reason::EngineExposed, message));
        }
        Ok(())
    }
}
