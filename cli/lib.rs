//! The three programs. Each executable can act as any of them, selected by `argv[0]`, so
//! `dsh-eval` can start the servers without another executable beside it.

mod archive;
mod authoring;
mod client;
mod commands;
mod documents;
mod program;
mod server_pair;
mod terminal;

use std::{env, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use dsh_eval_sandbox::local::supervisor;
use tokio::runtime;
use tool_gateway::script;

pub use self::program::Program;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the program that `argv[0]` names, or else `default_program`.
pub fn main(default_program: Program) -> ExitCode {
    // File descriptors inherited from the parent process must not reach a subject or a plugin.
    close_fds::set_fds_cloexec(3, &[]);

    let invoked_path = PathBuf::from(env::args_os().next().unwrap_or_default());
    let invoked_name = invoked_path.file_name().unwrap_or_default();

    // A supervisor must stay single-threaded, so it starts before any runtime does.
    if invoked_name == supervisor::PROGRAM_NAME {
        return supervisor::main();
    }
    if invoked_name == script::child::PROGRAM_NAME {
        return script::child::main();
    }

    let program = [Program::Service, Program::Gateway]
        .into_iter()
        .find(|program| invoked_name == program.name())
        .unwrap_or(default_program);
    match run_program(program) {
        Ok(exit_code) => exit_code,
        Err(error) => {
            let message = client::format_error(&error);
            terminal::eprint_line(&format!("{}: {message}", program.name()));
            ExitCode::FAILURE
        }
    }
}

/// Builds the definition of a program's command line, from which the reference is generated.
pub fn build_command(program: Program) -> clap::Command {
    match program {
        Program::Cli => commands::Cli::command(),
        Program::Service => eval_service::Options::command(),
        Program::Gateway => tool_gateway::Options::command(),
    }
}

fn run_program(program: Program) -> Result<ExitCode> {
    let mut builder = match program {
        Program::Cli => runtime::Builder::new_current_thread(),
        Program::Service | Program::Gateway => runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;

    let result = runtime.block_on(async {
        match program {
            Program::Cli => commands::run_command(Parser::parse()).await,
            Program::Service => {
                eval_service::serve(Parser::parse()).await?;
                Ok(ExitCode::SUCCESS)
            }
            Program::Gateway => tool_gateway::run_gateway(Parser::parse()).await,
        }
    });

    // A blocking call that is still in progress, such as a git fetch, must not delay the exit.
    runtime.shutdown_background();
    result
}
