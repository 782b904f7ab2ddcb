//! The service's containers: their limit, their creation, and the removal of leftovers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use dsh_eval_core::{error::Result, model::unit::Unit};
use dsh_eval_engines::{
    ClusterOptions, connect_docker, connect_kubernetes,
    engine::{
        ContainerInfo, CreateRequest, Engine, LABEL_PREFIX, OWNER_LABEL, RETAINED_LABEL,
        create_engine_error,
    },
};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_util::sync::CancellationToken;

use super::{
    lease::{Connection, Lease},
    options::{EngineKind, Options},
    shell::Container,
};
use crate::{
    interface::{Sandbox, SandboxSpec, View},
    labels::{Labels, Role},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

pub struct Containers {
    pub options: Options,
    connection: Arc<Connection>,
    /// The home's id, which labels its containers.
    owner: String,
    permits: Arc<Semaphore>,
}

struct StartedContainer {
    lease: Lease,
    image_digest: String,
}

impl Containers {
    /// `None` if the service has no engine. The engine need not respond yet.
    pub async fn connect_engine(
        options: Options,
        owner: String,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let engine: Arc<dyn Engine> = match options.executor {
            EngineKind::Local => return Ok(None),
            EngineKind::Docker => connect_docker()?,
            EngineKind::Kubernetes => {
                let cluster_options = ClusterOptions {
                    namespace: options.namespace.clone(),
                    pod_start_timeout: Duration::from_secs(options.pod_start_timeout),
                };
                connect_kubernetes(cluster_options).await?
            }
        };
        let connection = Arc::new(Connection {
            engine,
            runtime: Handle::current(),
            leased_names: Mutex::default(),
        });
        let permits = Arc::new(Semaphore::new(options.max_units.get().into()));
        Ok(Some(Arc::new(Self {
            options,
            connection,
            owner,
            permits,
        })))
    }

    /// Removes what an earlier process left, and what could not be removed when its cell ended.
    /// It never returns.
    pub async fn run_sweeper(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            let result = self.sweep_containers(false).await;
            if let Err(error) = &result
                && !was_failing
            {
                tracing::warn!("containers could not be cleaned up: {error}");
            }
            was_failing = result.is_err();
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    /// Removes this home's unused containers, and returns the retained ones among them.
    pub async fn sweep_containers(&self, remove_retained: bool) -> Result<Vec<ContainerInfo>> {
        let Connection {
            engine,
            leased_names,
            ..
        } = &*self.connection;
        let mut retained = Vec::new();
        for container in engine.list_containers(&self.owner).await? {
            if leased_names.lock().contains(&container.name) {
                continue;
            }
            let is_retained = container.labels.contains_key(RETAINED_LABEL);
            if !is_retained || remove_retained {
                engine.remove_container(&container.name).await?;
            }
            if is_retained {
                retained.push(container);
            }
        }
        Ok(retained)
    }

    /// Resolves a unit's image to a digest, once for an entire run.
    pub fn pin_image(&self, unit: Unit, stop: &CancellationToken) -> Result<Unit> {
        let engine = &self.connection.engine;
        if let Some(digest) = self.block_on(stop, engine.resolve_digest(&unit.image))? {
            return Ok(Unit { digest, ..unit });
        }

        let spec = SandboxSpec {
            labels: Role::ImagePin.into(),
            view: &View::default(),
            keys: &[],
            stop,
        };
        let digest = self.start_container(&unit, &spec)?.image_digest;
        Ok(Unit { digest, ..unit })
    }

    /// Blocks while as many containers are in use as are allowed.
    pub(crate) fn create_sandbox(
        &self,
        unit: &Unit,
        spec: &SandboxSpec,
    ) -> Result<Box<dyn Sandbox>> {
        let StartedContainer {
            lease,
            image_digest,
        } = self.start_container(unit, spec)?;
        if image_digest != unit.digest {
            let image = &unit.image;
            return Err(create_engine_error(format!(
                "{image} is no longer the image that the run began with"
            )));
        }

        let injected_keys = if self.connection.engine.injects_keys() {
            spec.keys.to_vec()
        } else {
            Vec::new()
        };
        let mut sandbox = Container::new(lease, unit.home.clone(), injected_keys);
        if let Some(check) = &unit.egress_check {
            let timeout = Duration::from_millis(check.timeout_millis);
            sandbox.check_egress(&check.argv, timeout, spec.stop)?;
        }
        Ok(Box::new(sandbox))
    }

    fn start_container(&self, unit: &Unit, spec: &SandboxSpec) -> Result<StartedContainer> {
        let permit = self.acquire_permit(spec)?;
        let mut lease = Lease::new(self.connection.clone(), permit);
        let is_retained = unit.is_retained && spec.labels.role == Role::Subject;
        let request = CreateRequest {
            name: &lease.name,
            labels: self.build_labels(&spec.labels, is_retained),
            unit,
            keys: spec.keys,
        };
        let image_digest =
            self.block_on(spec.stop, self.connection.engine.create_container(&request))?;
        lease.is_retained = is_retained;
        Ok(StartedContainer {
            lease,
            image_digest,
        })
    }

    /// A recheck needs no permit. Its cell holds one and is idle meanwhile, so waiting for another
    /// could deadlock all cells.
    fn acquire_permit(&self, spec: &SandboxSpec) -> Result<Option<OwnedSemaphorePermit>> {
        if spec.labels.role == Role::ReadinessRecheck {
            return Ok(None);
        }
        self.block_on(spec.stop, async {
            Ok(self.permits.clone().acquire_owned().await.ok())
        })
    }

    fn build_labels(&self, labels: &Labels, is_retained: bool) -> BTreeMap<String, String> {
        let role: &str = labels.role.into();
        let mut engine_labels = BTreeMap::from([(OWNER_LABEL.into(), self.owner.clone())]);
        for (name, value) in [
            ("role", Some(role)),
            ("run", labels.run_id.as_deref()),
            ("cell", labels.cell_id.as_deref()),
        ] {
            if let Some(value) = value {
                engine_labels.insert(format!("{LABEL_PREFIX}{name}"), value.into());
            }
        }
        if is_retained {
            engine_labels.insert(RETAINED_LABEL.into(), "true".into());
        }
        engine_labels
    }

    fn block_on<T>(
        &self,
        stop: &CancellationToken,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = self
            .connection
            .runtime
            .block_on(stop.run_until_cancelled(future));
        result.unwrap_or_else(|| Err(create_engine_error("it was stopped")))
    }
}
