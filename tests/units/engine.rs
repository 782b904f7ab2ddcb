//! The three executors, and inspection of their containers through `docker` and `kubectl`.

use std::{env, fs, process::Command};

use serde_json::json;

use crate::support::*;

/// The value of the condition's `THE_KEY`. It has 29 bytes, and breaks any incorrect quoting.
const SECRET: &str = "key with 'quotes'\nand a $line";

/// Runs the task's text as a shell script.
const SUBJECT_SCRIPT: &str = r#"[ "$DSH_EVAL_STAGE" != readiness ] || exit 0; eval "$(cat)""#;

/// The value of the label `dsh-eval/role` on a subject's container.
const SUBJECT_ROLE: &str = "player";

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Local,
    Docker,
    Kubernetes,
}

impl Engine {
    /// Returns the image of cells, which is empty for the local executor.
    pub fn get_image(self) -> String {
        match self {
            Self::Local => String::new(),
            _ => get_required_path("DSH_EVAL_CELL_IMAGE")
                .into_string()
                .unwrap(),
        }
    }

    /// Starts a service with this executor, and adds the condition `a`.
    pub fn start_deployment(self, service_flags: &[&str]) -> TestDeployment {
        let mut deployment = TestDeployment::new_stopped();
        deployment.service_environment = vec![
            ("THE_KEY".into(), SECRET.into()),
            ("NOT_NAMED".into(), "x".into()),
        ];
        for name in ["DOCKER_HOST", "KUBECONFIG"] {
            if let Ok(value) = env::var(name) {
                deployment.service_environment.push((name.into(), value));
            }
        }

        let executor = match self {
            Self::Local => "local",
            Self::Docker => "docker",
            Self::Kubernetes => "kubernetes",
        };
        let image = self.get_image();
        let mut arguments = vec!["--executor", executor, "--allow-image", &image];
        arguments.extend(["--allow-user", "1234:1234", "--unit-cpus", "0.9"]);
        arguments.extend(service_flags);
        deployment.service_arguments = arguments.into_iter().map(str::to_owned).collect();
        deployment.start_service();

        let command = ["sh", "-c", SUBJECT_SCRIPT, "sh", "a \"b\" $c"];
        deployment.add_harness(&json!({"name": "sh", "command": command}));
        deployment.run_cli(&split_arguments(
            "conditions new a --harness sh --model a --env THE_KEY --container",
        ));
        deployment
    }

    /// Drafts an experiment of the condition `a` whose cells run on this executor.
    pub fn draft_experiment(self, deployment: &TestDeployment, flags: &[&str]) -> String {
        let image = self.get_image();
        let mut flags = flags.to_vec();
        if self != Self::Local {
            flags.extend(["--unit-image", &image]);
        }
        deployment.draft_experiment("a", &flags)
    }

    /// Runs `docker` or `kubectl`, which must succeed, and returns its stdout.
    pub fn run_client(self, arguments: &[&str]) -> String {
        let output = self
            .create_client_command()
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", format_output(&output));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Lists the names of all of a deployment's containers.
    pub fn list_containers(self, deployment: &TestDeployment) -> Vec<String> {
        self.list_labelled_containers(&[get_home_label(deployment)])
    }

    pub fn list_subject_containers(self, deployment: &TestDeployment) -> Vec<String> {
        let role_label = format!("dsh-eval/role={SUBJECT_ROLE}");
        self.list_labelled_containers(&[get_home_label(deployment), role_label])
    }

    #[track_caller]
    pub fn wait_for_container_removal(self, deployment: &TestDeployment) {
        wait_until("all containers are removed", || {
            self.list_containers(deployment).is_empty()
        });
    }

    /// Waits until a subject has created `/tmp/asleep`, and returns the name of its container.
    pub fn wait_for_sleeping_subject(self, deployment: &TestDeployment) -> String {
        let mut container = None;
        wait_until("a subject is sleeping", || {
            container = self
                .list_subject_containers(deployment)
                .into_iter()
                .find(|name| self.has_file(name, "/tmp/asleep"));
            container.is_some()
        });
        container.unwrap()
    }

    fn create_client_command(self) -> Command {
        match self {
            Self::Docker => Command::new("docker"),
            Self::Kubernetes => Command::new("kubectl"),
            Self::Local => panic!("the local executor has no client program"),
        }
    }

    fn has_file(self, container: &str, path: &str) -> bool {
        let mut command = self.create_client_command();
        command.args(["exec", container]);
        if self == Self::Kubernetes {
            command.arg("--");
        }
        command.args(["test", "-e", path]);
        command.output().unwrap().status.success()
    }

    fn list_labelled_containers(self, labels: &[String]) -> Vec<String> {
        let command_line = if self == Self::Docker {
            let filters = labels.join(" --filter=label=");
            format!("ps -a --format={{{{.Names}}}} --filter=label={filters}")
        } else {
            format!("get pods -o=name -l={}", labels.join(","))
        };
        self.run_client(&split_arguments(&command_line))
            .lines()
            .map(|line| line.trim_start_matches("pod/").into())
            .collect()
    }
}

fn get_home_label(deployment: &TestDeployment) -> String {
    let home_id = fs::read_to_string(deployment.get_path("home/id")).unwrap();
    format!("dsh-eval/home={}", home_id.trim())
}
