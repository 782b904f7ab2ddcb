//! Starting and stopping the service.

use std::{net::SocketAddr, path::PathBuf, pin::Pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use dsh_eval_core::model::confinement::Confinement;
use dsh_eval_proto::SERVICE_NAME;
use dsh_eval_sandbox::{
    Sandboxes,
    container::{self, Containers},
    local::{LocalExecutor, protect_process_memory},
};
use dsh_eval_transport::{
    client, observe, server,
    token::{self, Role},
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;

use crate::{
    api::{self, Policy, Service},
    runner::control,
    store::{
        Store,
        home::{self, Home},
    },
};

/// Owns experiments, runs them and projects their state, over gRPC.
#[derive(clap::Parser)]
#[command(name = "eval-service", version)]
pub struct Options {
    /// The state directory [default: $DSH_EVAL_HOME, else $DSH_HOME/state/eval, else in your data
    /// directory]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3180")]
    listen: SocketAddr,
    /// Keep a copy of the agent token in this file, for a gateway that must not see the home
    #[arg(long, value_name = "FILE")]
    share_agent_token: Option<PathBuf>,
    /// Where people's browsers find this service, for links to the lab [default: the address that
    /// it serves on]
    #[arg(long, value_name = "URL", env = "DSH_EVAL_PUBLIC_URL")]
    public_url: Option<String>,
    /// How to confine subjects [default: the strongest that works here]
    #[arg(long, value_parser = create_confinement_parser())]
    confinement: Option<Confinement>,
    /// A path that every subject and probe may read, such as a toolchain outside the system
    /// directories
    #[arg(
        long,
        value_name = "PATH",
        env = "DSH_EVAL_READ",
        value_delimiter = ':'
    )]
    read: Vec<PathBuf>,
    /// On SIGTERM, how long cells under way may go on. Those that are cut off run again at the next
    /// start
    #[arg(long, value_name = "SECONDS", default_value_t = 8)]
    drain: u32,
    #[command(flatten)]
    serving: server::Options,
    #[command(flatten)]
    containers: container::Options,
}

/// Serves until SIGTERM or SIGINT, then drains the runs.
///
/// The future is boxed so that its code is compiled in this crate, in parallel with the others,
/// and not in the caller's.
pub fn serve(options: Options) -> Pin<Box<dyn Future<Output = Result<()>>>> {
    Box::pin(run_service(options))
}

async fn run_service(options: Options) -> Result<()> {
    if let Some(url) = &options.serving.check_health {
        return client::check_health(url).await;
    }
    observe::init_logging(options.serving.log_format);
    protect_process_memory()?;
    let termination = server::listen_for_termination()?;

    let home = Home::open(&token::resolve_home(options.home)?)?;
    let policy = load_policy(&home)?;
    let readable_paths = resolve_readable_paths(&options.read)?;
    if let Some(file) = &options.share_agent_token {
        home::write_private_file(file, &policy.agent_token)
            .context("write the file of --share-agent-token")?;
    }

    let listener = server::bind_listener(options.listen, options.serving).await?;
    let public_url = options.public_url.as_ref().unwrap_or(&listener.url);
    let public_url = public_url.trim_end_matches('/').to_owned();

    let store = Store::open(&home)?;
    let local_executor = LocalExecutor::new(home.sandbox_directory(), options.confinement);
    let containers =
        Containers::connect_engine(options.containers, home.read_or_create_id()?).await?;
    let sandboxes = Sandboxes::new(local_executor, containers.clone());
    let service = Arc::new(Service::new(
        home,
        store,
        sandboxes,
        readable_paths,
        public_url,
    ));

    // Dropping the set aborts its tasks.
    let mut background_tasks = JoinSet::new();
    if let Some(containers) = containers {
        background_tasks.spawn(containers.run_sweeper());
    }
    control::recover_runs(&service.runner).context("take over from the last process")?;

    let (health, health_server) = tonic_health::server::health_reporter();
    health
        .set_service_status(SERVICE_NAME, ServingStatus::Serving)
        .await;
    let router = api::create_router(
        service.clone(),
        policy.operator_token.clone(),
        health_server,
    );

    // Calls are still served during the drain, so that a person can watch or cancel a run.
    let shutdown = CancellationToken::new();
    let drain = async {
        termination.cancelled().await;
        for name in ["", SERVICE_NAME] {
            health
                .set_service_status(name, ServingStatus::NotServing)
                .await;
        }
        service
            .drain_runs(Duration::from_secs(options.drain.into()))
            .await?;
        shutdown.cancel();
        Ok(())
    };
    tokio::try_join!(
        server::serve_routes(listener, router, policy, shutdown.clone()),
        drain
    )?;
    Ok(())
}

fn load_policy(home: &Home) -> Result<Policy> {
    let policy = Policy {
        agent_token: home.read_or_create_token(Role::Agent)?,
        operator_token: home.read_or_create_token(Role::Operator)?,
    };
    ensure!(
        policy.agent_token != policy.operator_token,
        "the agent token and the operator token must differ, or a model could start runs"
    );
    Ok(policy)
}

fn resolve_readable_paths(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut absolute_paths = Vec::new();
    for path in paths {
        match std::path::absolute(path) {
            Ok(absolute_path) if absolute_path.exists() => absolute_paths.push(absolute_path),
            _ => bail!("a path given with --read does not exist"),
        }
    }
    Ok(absolute_paths)
}

fn create_confinement_parser() -> impl TypedValueParser<Value = Confinement> {
    const CHOICES: [Confinement; 3] = [
        Confinement::Namespaces,
        Confinement::Landlock,
        Confinement::None,
    ];
    PossibleValuesParser::new(CHOICES.map(Confinement::as_str)).try_map(|name| {
        CHOICES
            .into_iter()
            .find(|choice| choice.as_str() == name)
            .ok_or("unknown confinement")
    })
}
