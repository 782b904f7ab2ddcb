//! Generates commands.md. It does not use clap's rendered help, which shows the current value of
//! each environment variable.

use clap::{Arg, ArgAction, Command};

use super::{
    command_tree::{CommandNode, PROGRAMS, list_commands, list_subcommands},
    markdown::{Page, format_code_list, format_heading_link, format_prose, format_sentence},
};

pub fn render_page() -> String {
    let mut page = Page::new("Commands");
    let [cli, service, gateway] =
        PROGRAMS.map(|program| format_heading_link(program.name(), program.name()));
    page.add_paragraph(&format!(
        "This page lists every command and flag of {cli}, {service} and {gateway}. Each program \
         takes `--version`, and each command takes `--help`. A flag takes precedence over its \
         [environment variable](variables.md). The [exit codes](programs.md#exit-codes) are the \
         same for all commands."
    ));

    for program in PROGRAMS {
        for node in list_commands(program) {
            add_command(&mut page, &node);
        }
    }
    page.into_text()
}

/// Describes what an argument means, which values it takes, and its default.
pub fn describe_argument(argument: &Arg) -> String {
    let help = HelpText::from_argument(argument);
    let mut sentences = vec![format_sentence(&help.description)];

    if argument.get_action().takes_values() {
        sentences.extend(describe_possible_values(argument));
        if let Some(default) = argument.get_default_values().first() {
            sentences.push(format!("Default: `{}`.", default.display()));
        }
    }
    if let Some(default) = &help.default {
        sentences.push(format!("Default: {}", format_sentence(default)));
    }
    sentences.join(" ")
}

/// A help text, without the trailing `[default: …]` and `[env: …]` that are written by hand where
/// clap does not apply the default or read the variable itself.
struct HelpText {
    description: String,
    default: Option<String>,
    variable: Option<String>,
}

impl HelpText {
    fn from_argument(argument: &Arg) -> Self {
        let mut description = argument.get_help().map_or_default(ToString::to_string);
        let variable = remove_annotation(&mut description, "env");
        let default = remove_annotation(&mut description, "default");
        Self {
            description,
            default,
            variable,
        }
    }
}

/// Removes a trailing `[key: value]` from `text`, and returns the value.
fn remove_annotation(text: &mut String, key: &str) -> Option<String> {
    let (description, value) = text.strip_suffix(']')?.rsplit_once(&format!(" [{key}: "))?;
    let value = value.to_owned();
    text.truncate(description.len());
    Some(value)
}

fn add_command(page: &mut Page, node: &CommandNode) {
    let depth = node.path.matches(' ').count();
    page.add_heading(2 + depth, &format!("`{}`", node.path));
    page.add_paragraph(&describe_command(&node.command));
    page.add_code_block(&format_usage(&node.command));

    let mut subcommand_rows = Vec::new();
    for subcommand in list_subcommands(&node.command) {
        let name = subcommand.get_name();
        let link = format_heading_link(name, &format!("{} {name}", node.path));
        subcommand_rows.push([link, describe_command(subcommand)]);
    }
    page.add_table(["Command", "Description"], &subcommand_rows);

    // Each heading of `--help` becomes a table. The arguments without a heading come first.
    let mut headings = vec![None];
    for argument in &node.arguments {
        if !headings.contains(&argument.get_help_heading()) {
            headings.push(argument.get_help_heading());
        }
    }
    for heading in headings {
        let rows: Vec<[String; 2]> = node
            .arguments
            .iter()
            .filter(|argument| argument.get_help_heading() == heading)
            .map(build_argument_row)
            .collect();
        page.add_table([heading.unwrap_or("Argument"), "Description"], &rows);
    }
}

fn describe_command(command: &Command) -> String {
    format_sentence(&command.get_about().map_or_default(ToString::to_string))
}

fn format_usage(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string();
    let lines: Vec<&str> = usage.trim_prefix("Usage:").lines().map(str::trim).collect();
    lines.join("\n")
}

fn build_argument_row(argument: &Arg) -> [String; 2] {
    let mut spellings = Vec::new();
    spellings.extend(argument.get_short().map(|short| format!("-{short}")));
    spellings.push(argument.to_string());

    let mut description = describe_argument(argument);
    if matches!(argument.get_action(), ArgAction::Append) && !argument.is_positional() {
        description += " It can be repeated.";
    }
    for alias in argument.get_visible_aliases().unwrap_or_default() {
        description += &format!(" Alias: `--{alias}`.");
    }
    let declared_variable = argument.get_env().map(|name| name.display().to_string());
    if let Some(variable) = declared_variable.or(HelpText::from_argument(argument).variable) {
        description += &format!(" Variable: `{variable}`.");
    }
    [format_code_list(spellings), description]
}

fn describe_possible_values(argument: &Arg) -> Option<String> {
    let mut entries = Vec::new();
    for value in argument.get_possible_values() {
        let mut entry = format!("`{}`", value.get_name());
        if let Some(help) = value.get_help() {
            entry += &format!(" ({})", format_prose(&help.to_string()));
        }
        entries.push(entry);
    }

    if entries.is_empty() {
        return None;
    }
    Some(format!("Values: {}.", entries.join(", ")))
}
