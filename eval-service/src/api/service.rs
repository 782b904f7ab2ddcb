//! The layers of a running service, wired together. Only the API holds all of them.

use std::{io::Write, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use dsh_eval_core::error::Result;
use dsh_eval_proto::v1::ExportRunRequest;
use dsh_eval_sandbox::Sandboxes;

use crate::{
    dataset::catalog::Catalog,
    design::{planner::Planner, visibility::Visibility},
    harness::host::Host,
    projection::{results::ResultsCache, task_search::TaskSearch},
    runner::state::Runner,
    store::{Store, home::Home},
    transfer::{context::TransferContext, export},
};

/// The components that the handlers pass to the layers below.
pub struct Service {
    pub home: Arc<Home>,
    pub store: Arc<Store>,
    pub catalog: Arc<Catalog>,
    pub host: Arc<Host>,
    pub planner: Arc<Planner>,
    pub visibility: Arc<Visibility>,
    pub runner: Arc<Runner>,
    pub results: ResultsCache,
    pub task_search: TaskSearch,
    /// The base URL for links to the lab, without a trailing slash.
    pub url: String,
}

impl Service {
    /// `readable_paths` are the paths that every subject and probe may read.
    pub fn new(
        home: Home,
        store: Store,
        sandboxes: Sandboxes,
        readable_paths: Vec<PathBuf>,
        url: String,
    ) -> Self {
        let catalog = Arc::new(Catalog::new(home.mirror_directory()));
        let home = Arc::new(home);
        let store = Arc::new(store);
        let sandboxes = Arc::new(sandboxes);
        let host = Arc::new(Host {
            home: home.clone(),
            store: store.clone(),
            sandboxes: sandboxes.clone(),
        });
        let planner = Arc::new(Planner {
            store: store.clone(),
            catalog: catalog.clone(),
            sandboxes,
            plans: Default::default(),
        });
        let visibility = Arc::new(Visibility {
            home: home.clone(),
            store: store.clone(),
            catalog: catalog.clone(),
            readable: readable_paths,
        });
        let runner = Arc::new(Runner {
            host: host.clone(),
            planner: planner.clone(),
            visibility: visibility.clone(),
            jobs: Default::default(),
            setup_locks: Default::default(),
        });
        Self {
            home,
            store,
            catalog,
            host,
            planner,
            visibility,
            runner,
            results: ResultsCache::default(),
            task_search: TaskSearch::default(),
            url,
        }
    }

    /// Lets the running cells continue for `grace_period`, then interrupts them. It returns when
    /// every run has stopped.
    pub async fn drain_runs(self: Arc<Self>, grace_period: Duration) -> anyhow::Result<()> {
        let drain = tokio::task::spawn_blocking(move || self.runner.jobs.drain_jobs(grace_period));
        drain.await.context("drain the runs")
    }

    /// Writes a run's bundle, with its report, to `output`.
    pub fn export_bundle(&self, request: &ExportRunRequest, output: &mut dyn Write) -> Result<()> {
        export::export_bundle(
            self.as_transfer_context(),
            request,
            &|db, run| self.results.get_report(db, run, None),
            output,
        )
    }

    pub fn as_transfer_context(&self) -> TransferContext<'_> {
        TransferContext {
            home: &self.home,
            store: &self.store,
            catalog: &self.catalog,
        }
    }
}
