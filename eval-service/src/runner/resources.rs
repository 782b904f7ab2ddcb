//! The launchers, probe runner and redaction rules of a run, created once for each job.

use std::collections::HashMap;

use anyhow::anyhow;
use dsh_eval_core::{
    error::Result,
    model::{snapshot::SetCommands, subject::Subject, unit::Unit},
};
use dsh_eval_sandbox::{View, programs};
use tokio_util::sync::CancellationToken;

use crate::{
    design::visibility::Visibility,
    harness::{host::Host, launcher::Launcher},
    scoring::{anonymizer::Anonymizer, probes::ProbeRunner},
};

/// What a run needs from this machine.
pub struct RunResources {
    pub probe_runner: ProbeRunner,
    pub blinder: Anonymizer,
    /// By condition id, for subjects and judges.
    launchers: HashMap<String, Launcher>,
}

/// The programs that a run starts.
pub struct RunPrograms<'a> {
    pub subjects: &'a [Subject],
    pub judges: &'a [Subject],
    pub commands: &'a SetCommands,
    /// The container of the subjects and the probes. Judges never run in it.
    pub unit: Option<&'a Unit>,
}

impl RunResources {
    pub fn new(
        host: &Host,
        visibility: &Visibility,
        run_programs: &RunPrograms,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let tools = programs::find_command_tools(run_programs.commands);
        let judge_view = visibility.create_view(tools)?;
        let subject_view = View {
            unit: run_programs.unit.cloned(),
            ..judge_view.clone()
        };

        let mut launchers = HashMap::new();
        for subject in run_programs.subjects {
            let launcher = Launcher::new(host, subject, &subject_view, stop)?;
            launchers.insert(subject.id.clone(), launcher);
        }
        for judge in run_programs.judges {
            let launcher = Launcher::new(host, judge, &judge_view, stop)?;
            launchers.insert(judge.id.clone(), launcher);
        }

        let content_names = run_programs
            .subjects
            .iter()
            .flat_map(|subject| launchers[&subject.id].content.list_names());
        Ok(Self {
            probe_runner: ProbeRunner::new(subject_view),
            blinder: Anonymizer::new(run_programs.subjects, content_names),
            launchers,
        })
    }

    pub fn get_launcher(&self, condition: &str) -> Result<&Launcher> {
        self.launchers
            .get(condition)
            .ok_or_else(|| anyhow!("the run has no condition {condition}").into())
    }
}
