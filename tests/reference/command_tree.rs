//! Flattens the programs' clap definitions into lists.

use clap::{Arg, ArgAction, Command};
use dsh_eval::Program;

pub const PROGRAMS: [Program; 3] = [Program::Cli, Program::Service, Program::Gateway];

/// A program or one of its subcommands.
pub struct CommandNode {
    /// The command as it is typed, such as `dsh-eval dataset add`.
    pub path: String,
    pub command: Command,
    /// The arguments that the command itself defines, without `--help`, `--version` and the global
    /// flags of its ancestors.
    pub arguments: Vec<Arg>,
}

/// Lists the commands of all programs.
pub fn list_all_commands() -> Vec<CommandNode> {
    PROGRAMS.into_iter().flat_map(list_commands).collect()
}

/// Lists a program and its subcommands, depth first.
pub fn list_commands(program: Program) -> Vec<CommandNode> {
    let mut command = dsh_eval::build_command(program);
    command.build();

    let mut nodes = Vec::new();
    collect_nodes(program.name().to_owned(), &command, None, &mut nodes);
    nodes
}

/// Lists the direct subcommands of `command`, without `help`.
pub fn list_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command
        .get_subcommands()
        .filter(|subcommand| subcommand.get_name() != "help" && !subcommand.is_hide_set())
}

fn collect_nodes(
    path: String,
    command: &Command,
    parent: Option<&Command>,
    nodes: &mut Vec<CommandNode>,
) {
    let mut arguments = Vec::new();
    for argument in command.get_arguments() {
        let is_built_in = matches!(argument.get_action(), ArgAction::Help | ArgAction::Version);
        let is_inherited = parent.is_some_and(|parent| has_global_argument(parent, argument));
        if !is_built_in && !is_inherited && !argument.is_hide_set() {
            arguments.push(argument.clone());
        }
    }
    nodes.push(CommandNode {
        path: path.clone(),
        command: command.clone(),
        arguments,
    });

    for subcommand in list_subcommands(command) {
        let subcommand_path = format!("{path} {}", subcommand.get_name());
        collect_nodes(subcommand_path, subcommand, Some(command), nodes);
    }
}

fn has_global_argument(command: &Command, argument: &Arg) -> bool {
    command
        .get_arguments()
        .any(|candidate| candidate.is_global_set() && candidate.get_id() == argument.get_id())
}
