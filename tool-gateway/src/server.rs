//! The gateway's command line, start-up and shutdown.

use std::{io::Write, net::SocketAddr, pin::Pin, process::ExitCode};

use anyhow::Result;
use axum::Router;
use dsh_eval_proto::{
    SERVICE_NAME,
    gateway::tool_gateway_server::{self, ToolGatewayServer},
};
use dsh_eval_transport::{
    MAX_REQUEST_BYTES, client, observe, server,
    token::{self, Role, TokenSource},
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::{
    ServingStatus,
    pb::health_server::{Health, HealthServer},
};

use crate::{
    access::GatewayPolicy,
    composition::{Composition, PresetScope, ProfileOptions, Row, WatchedFiles},
    dispatch::Dispatcher,
    evolve,
    grpc::GrpcHandler,
    http,
    link::ServiceLink,
    mcp,
    rows::RowLoader,
    status_command,
};

/// Offers the eval tools to agent hosts, over MCP and gRPC, whenever the service is reachable.
#[derive(clap::Parser)]
#[command(name = "tool-gateway", version, args_conflicts_with_subcommands = true)]
pub struct Options {
    /// Where the service is
    #[arg(
        long,
        value_name = "URL",
        env = "DSH_EVAL_URL",
        default_value = client::DEFAULT_SERVICE_URL
    )]
    service: String,
    /// The address to serve on
    #[arg(
        long,
        value_name = "ADDR",
        default_value = "127.0.0.1:3181",
        conflicts_with = "stdio"
    )]
    listen: SocketAddr,
    /// Speak MCP on stdin and stdout instead
    #[arg(long)]
    stdio: bool,
    #[command(flatten)]
    profile: ProfileOptions,
    /// Print the composed rows and exit
    #[arg(long)]
    dump_config: bool,
    #[command(flatten)]
    serving: server::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show a running gateway's presets, rows and tools
    Status(status_command::Options),
    /// Turn repeated tool failures into a plugin, try it, and keep it or drop it. It prints JSON
    Evolve(evolve::cli::Options),
}

/// Runs a subcommand, or else serves until SIGTERM or SIGINT, or until the host closes stdin.
///
/// The future is boxed so that its code is compiled in this crate, in parallel with the others,
/// and not in the caller's.
pub fn run_gateway(options: Options) -> Pin<Box<dyn Future<Output = Result<ExitCode>>>> {
    Box::pin(dispatch_command(options))
}

async fn dispatch_command(options: Options) -> Result<ExitCode> {
    if let Some(url) = &options.serving.check_health {
        client::check_health(url).await?;
        return Ok(ExitCode::SUCCESS);
    }

    observe::init_logging(options.serving.log_format);
    let home_directory = token::resolve_home(None).unwrap_or_default();
    let agent_token = TokenSource::from_environment(Role::Agent, &home_directory);

    match options.command {
        Some(Command::Status(status_options)) => {
            print_output(&status_command::run_command(status_options, &agent_token).await?);
        }
        Some(Command::Evolve(evolve_options)) => {
            let output = evolve::cli::run_command(evolve_options).await?;
            print_output(&format!("{:#}", output.value));
            return Ok(output.exit_code);
        }
        None if options.dump_config => print_output(&dump_config(&options.profile)?),
        None => serve_until_shutdown(options, agent_token).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_output(output: &str) {
    // A closed pipe, as with `| head`, is not an error.
    let _ = writeln!(std::io::stdout(), "{}", output.trim_end());
}

fn dump_config(profile: &ProfileOptions) -> Result<String> {
    let rows = profile.compose_rows(&RowLoader, &mut WatchedFiles::default())?;
    let entries: Vec<_> = rows.iter().map(Row::to_json).collect();
    Ok(serde_yaml::to_string(&entries)?)
}

async fn serve_until_shutdown(options: Options, agent_token: TokenSource) -> Result<()> {
    let scope = if options.stdio {
        PresetScope::DefaultOnly
    } else {
        PresetScope::All
    };
    let loader = Box::new(RowLoader);
    let composition =
        Composition::load_profile(options.profile, loader, agent_token.clone(), scope).await?;
    let dispatcher = Dispatcher::new(composition.clone());

    let (health_reporter, health_service) = tonic_health::server::health_reporter();
    health_reporter
        .set_service_status(SERVICE_NAME, ServingStatus::NotServing)
        .await;
    let endpoint = client::create_endpoint(&options.service)?;
    let link = ServiceLink::new(endpoint, agent_token, composition.clone(), health_reporter);
    let termination = server::listen_for_termination()?;

    // An early return drops the set, which aborts the tasks.
    let mut background_tasks = JoinSet::new();
    background_tasks.spawn(link.watch_health());
    background_tasks.spawn(composition.clone().poll_files());

    if options.stdio {
        tokio::select! {
            result = mcp::serve_stdio(dispatcher) => result?,
            () = termination.cancelled() => {}
        }
    } else {
        let router = create_router(dispatcher, health_service, termination.clone());
        let listener = server::bind_listener(options.listen, options.serving).await?;
        let policy = GatewayPolicy { composition };
        server::serve_routes(listener, router, policy, termination.clone()).await?;
    }

    background_tasks.shutdown().await;
    Ok(())
}

fn create_router(
    dispatcher: Dispatcher,
    health_service: HealthServer<impl Health>,
    shutdown: CancellationToken,
) -> Router {
    let grpc_handler = GrpcHandler {
        dispatcher: dispatcher.clone(),
    };
    let gateway_service =
        ToolGatewayServer::new(grpc_handler).max_decoding_message_size(MAX_REQUEST_BYTES);
    let grpc_routes = Routes::new(gateway_service).add_service(health_service);
    let grpc_router = server::add_reflection(grpc_routes, &[tool_gateway_server::SERVICE_NAME]);

    http::create_router(dispatcher.clone())
        .merge(mcp::create_router(dispatcher, shutdown))
        .merge(grpc_router)
}
