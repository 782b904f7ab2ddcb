//! Generates variables.md, from the clap definitions and from [`OTHER_VARIABLES`].

use std::collections::{BTreeMap, BTreeSet};

use super::{
    command_tree::list_all_commands,
    commands::describe_argument,
    markdown::{Page, format_code_list},
};

/// A variable that no clap argument declares.
struct Variable {
    name: &'static str,
    /// Markdown.
    description: &'static str,
}

struct Section {
    heading: &'static str,
    variables: &'static [Variable],
}

/// The variables that the programs, or libraries on their behalf, read outside clap.
const OTHER_VARIABLES: [Section; 3] = [
    Section {
        heading: "The home",
        variables: &[
            Variable {
                name: "DSH_EVAL_HOME",
                description: "The [home](programs.md#the-home), which holds the service's state \
                    and its tokens. `--home` takes precedence.",
            },
            Variable {
                name: "DSH_HOME",
                description: "The directory of DeepSeek Harness. Without `DSH_EVAL_HOME`, the \
                    home is `$DSH_HOME/state/eval`.",
            },
            Variable {
                name: "XDG_DATA_HOME",
                description: "On Linux, without either of the above, the home is \
                    `$XDG_DATA_HOME/dsh-eval`. Default: `~/.local/share`.",
            },
        ],
    },
    Section {
        heading: "Tokens and TLS",
        variables: &[
            Variable {
                name: "DSH_EVAL_AGENT_TOKEN",
                description: "The agent [token](../operations/security.md#tokens). Default: the \
                    content of `agent.token` in the home.",
            },
            Variable {
                name: "DSH_EVAL_AGENT_TOKEN_FILE",
                description: "A file that holds the agent token. `DSH_EVAL_AGENT_TOKEN` takes \
                    precedence.",
            },
            Variable {
                name: "DSH_EVAL_OPERATOR_TOKEN",
                description: "The operator token. To start or judge a run without a terminal, or \
                    with `--yes`, you must supply it in this variable or the next. Default: the \
                    content of `operator.token` in the home.",
            },
            Variable {
                name: "DSH_EVAL_OPERATOR_TOKEN_FILE",
                description: "A file that holds the operator token. `DSH_EVAL_OPERATOR_TOKEN` \
                    takes precedence.",
            },
            Variable {
                name: "DSH_EVAL_CA_FILE",
                description: "A PEM file with the certificate authority that clients trust for \
                    [TLS](../operations/security.md#tls). Default: the system's authorities.",
            },
        ],
    },
    Section {
        heading: "The system",
        variables: &[
            Variable {
                name: "DOCKER_HOST",
                description: "The engine that `eval-service --executor docker` uses. It must be a \
                    `unix://` socket. Default: `unix:///var/run/docker.sock`.",
            },
            Variable {
                name: "KUBECONFIG",
                description: "The configuration of the cluster that \
                    `eval-service --executor kubernetes` uses. Default: `~/.kube/config`, or else \
                    the cluster that the service runs in.",
            },
            Variable {
                name: "HOME",
                description: "Your home directory, which `~` stands for in a path.",
            },
            Variable {
                name: "PATH",
                description: "The directories that are searched for git and for \
                    [harness programs](harnesses.md#how-a-program-is-found).",
            },
            Variable {
                name: "TMPDIR",
                description: "The directory in which `dsh-eval` creates temporary archives and \
                    the demo's home.",
            },
        ],
    },
];

pub fn render_page() -> String {
    let mut page = Page::new("Environment variables");
    page.add_paragraph(
        "This page lists the variables that `dsh-eval`, `eval-service` and `tool-gateway` read. \
         The variables that the service sets for a subject are under \
         [Harnesses](harnesses.md#the-subjects-environment).",
    );

    page.add_heading(2, "Variables that set flags");
    page.add_paragraph(
        "Each of these supplies the value of a [flag](commands.md) that is not passed.",
    );
    let mut rows = Vec::new();
    for (name, variable) in collect_flag_variables() {
        rows.push([
            format!("`{name}`"),
            format_code_list(variable.flags),
            variable.description,
        ]);
    }
    page.add_table(["Variable", "Flag", "Description"], &rows);
    page.add_paragraph(
        "`dsh-eval up` also listens at `DSH_EVAL_URL` and `DSH_EVAL_GATEWAY_URL`, if they are \
         loopback addresses.",
    );

    for section in &OTHER_VARIABLES {
        page.add_heading(2, section.heading);
        let mut rows = Vec::new();
        for variable in section.variables {
            rows.push([format!("`{}`", variable.name), variable.description.into()]);
        }
        page.add_table(["Variable", "Description"], &rows);
    }

    page.add_heading(2, "Variables that you name");
    page.add_paragraph(
        "The service reads each variable that a condition lists in `env.keys`, such as an API \
         [key](../operations/security.md#keys), and passes it to the subject. The gateway reads \
         each variable that its configuration names for a \
         [preset's token](gateway-configuration.md#presets).",
    );
    page.into_text()
}

/// Lists the name of every variable that has a row on the page.
pub fn list_documented_names() -> BTreeSet<String> {
    let mut names: BTreeSet<String> = collect_flag_variables().into_keys().collect();
    for section in &OTHER_VARIABLES {
        names.extend(
            section
                .variables
                .iter()
                .map(|variable| variable.name.to_owned()),
        );
    }
    names
}

/// A variable that clap reads for one or more flags.
struct FlagVariable {
    /// Each flag with its command, such as `dsh-eval --service`.
    flags: Vec<String>,
    description: String,
}

fn collect_flag_variables() -> BTreeMap<String, FlagVariable> {
    let mut variables = BTreeMap::new();
    for node in list_all_commands() {
        for argument in &node.arguments {
            let Some(name) = argument.get_env() else {
                continue;
            };

            let mut description = describe_argument(argument);
            if let Some(delimiter) = argument.get_value_delimiter() {
                description += &format!(" Separate several values with `{delimiter}`.");
            }
            let variable = variables
                .entry(name.display().to_string())
                .or_insert(FlagVariable {
                    flags: Vec::new(),
                    description,
                });
            variable
                .flags
                .push(format!("{} --{}", node.path, argument.get_long().unwrap()));
        }
    }
    variables
}
