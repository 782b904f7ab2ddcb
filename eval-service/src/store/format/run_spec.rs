//! The inputs that all of a run's cells share.

use std::{borrow::Cow, collections::BTreeMap};

use dsh_eval_core::{
    contract::condition::Condition,
    model::{
        snapshot::{RunSpec, SetCommands},
        subject::Subject,
        unit::{EgressCheck, Unit},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    convert::convert_each,
    files::{StoredBlob, StoredFileEntry},
    library::StoredHarnessDefinition,
    machine::StoredMachine,
    stage::StoredStage,
};

/// The `run_specs.spec` column.
#[derive(Serialize, Deserialize)]
pub struct StoredRunSpec<'a> {
    pub(super) machine: StoredMachine<'a>,
    pub(super) run_meta: Cow<'a, Value>,
    pub(super) stages: Vec<StoredStage<'a>>,
    pub(super) prompts: BTreeMap<Cow<'a, str>, StoredBlob<'a>>,
    #[serde(rename = "shared_verify")]
    pub(super) shared_verify_files: Vec<StoredFileEntry<'a>>,
    pub(super) commands: StoredCommands<'a>,
    #[serde(rename = "players")]
    pub(super) subjects: Vec<StoredSubject<'a>>,
    pub(super) judges: Vec<StoredSubject<'a>>,
    pub(super) judge_samples: u32,
    pub(super) turns: u32,
    pub(super) active_minutes: f64,
    pub(super) retries: u32,
    pub(super) concurrency: u32,
    pub(super) unconfined: bool,
    pub(super) unit: Option<StoredUnit<'a>>,
}

impl<'a> From<&'a RunSpec> for StoredRunSpec<'a> {
    fn from(spec: &'a RunSpec) -> Self {
        Self {
            machine: StoredMachine::from(&spec.machine),
            run_meta: Cow::Borrowed(&spec.run_meta),
            stages: convert_each(&spec.stages),
            prompts: spec
                .prompts
                .iter()
                .map(|(stage, blob)| (stage.into(), blob.into()))
                .collect(),
            shared_verify_files: convert_each(&spec.shared_verify),
            commands: StoredCommands::from(&spec.commands),
            subjects: convert_each(&spec.subjects),
            judges: convert_each(&spec.judges),
            judge_samples: spec.judge_samples,
            turns: spec.turns,
            active_minutes: spec.active_minutes,
            retries: spec.retries,
            concurrency: spec.concurrency,
            unconfined: spec.unconfined,
            unit: spec.unit.as_ref().map(Into::into),
        }
    }
}

impl From<StoredRunSpec<'_>> for RunSpec {
    fn from(stored: StoredRunSpec<'_>) -> Self {
        Self {
            machine: stored.machine.into(),
            run_meta: stored.run_meta.into_owned(),
            stages: convert_each(stored.stages),
            prompts: stored
                .prompts
                .into_iter()
                .map(|(stage, blob)| (stage.into_owned(), blob.into()))
                .collect(),
            shared_verify: convert_each(stored.shared_verify_files),
            commands: stored.commands.into(),
            subjects: convert_each(stored.subjects),
            judges: convert_each(stored.judges),
            judge_samples: stored.judge_samples,
            turns: stored.turns,
            active_minutes: stored.active_minutes,
            retries: stored.retries,
            concurrency: stored.concurrency,
            unconfined: stored.unconfined,
            unit: stored.unit.map(Into::into),
        }
    }
}

/// The stored form of [`SetCommands`].
#[derive(Serialize, Deserialize)]
pub struct StoredCommands<'a> {
    setup: Option<Cow<'a, str>>,
    test: Option<Cow<'a, str>>,
}

impl<'a> From<&'a SetCommands> for StoredCommands<'a> {
    fn from(commands: &'a SetCommands) -> Self {
        Self {
            setup: commands.setup.as_deref().map(Cow::Borrowed),
            test: commands.test.as_deref().map(Cow::Borrowed),
        }
    }
}

impl From<StoredCommands<'_>> for SetCommands {
    fn from(stored: StoredCommands<'_>) -> Self {
        Self {
            setup: stored.setup.map(Cow::into_owned),
            test: stored.test.map(Cow::into_owned),
        }
    }
}

/// The stored form of [`Subject`].
#[derive(Serialize, Deserialize)]
pub struct StoredSubject<'a> {
    id: Cow<'a, str>,
    sha: Cow<'a, str>,
    document: Cow<'a, Value>,
    condition: Cow<'a, Condition>,
    harness: StoredHarnessDefinition<'a>,
    program_hash: Cow<'a, str>,
}

impl<'a> From<&'a Subject> for StoredSubject<'a> {
    fn from(subject: &'a Subject) -> Self {
        Self {
            id: Cow::Borrowed(&subject.id),
            sha: Cow::Borrowed(&subject.sha),
            document: Cow::Borrowed(&subject.document),
            condition: Cow::Borrowed(&subject.condition),
            harness: StoredHarnessDefinition::from(&subject.harness),
            program_hash: Cow::Borrowed(&subject.program_hash),
        }
    }
}

impl From<StoredSubject<'_>> for Subject {
    fn from(stored: StoredSubject<'_>) -> Self {
        Self {
            id: stored.id.into_owned(),
            sha: stored.sha.into_owned(),
            document: stored.document.into_owned(),
            condition: stored.condition.into_owned(),
            harness: stored.harness.into(),
            program_hash: stored.program_hash.into_owned(),
        }
    }
}

/// The stored form of [`Unit`].
#[derive(Serialize, Deserialize)]
pub struct StoredUnit<'a> {
    image: Cow<'a, str>,
    #[serde(rename = "digest")]
    image_digest: Cow<'a, str>,
    network: Option<Cow<'a, str>>,
    user: Option<Cow<'a, str>>,
    cpus: f64,
    memory_bytes: u64,
    /// A command's arguments and its timeout in milliseconds.
    #[serde(rename = "egress")]
    egress_check: Option<(Cow<'a, [String]>, u64)>,
    home: Cow<'a, str>,
    #[serde(rename = "life_seconds")]
    lifetime_seconds: u64,
    #[serde(rename = "keep")]
    is_retained: bool,
}

impl<'a> From<&'a Unit> for StoredUnit<'a> {
    fn from(unit: &'a Unit) -> Self {
        Self {
            image: Cow::Borrowed(&unit.image),
            image_digest: Cow::Borrowed(&unit.digest),
            network: unit.network.as_deref().map(Cow::Borrowed),
            user: unit.user.as_deref().map(Cow::Borrowed),
            cpus: unit.cpus,
            memory_bytes: unit.memory_bytes,
            egress_check: unit
                .egress_check
                .as_ref()
                .map(|check| (Cow::from(&check.argv), check.timeout_millis)),
            home: Cow::Borrowed(&unit.home),
            lifetime_seconds: unit.lifetime_seconds,
            is_retained: unit.is_retained,
        }
    }
}

impl From<StoredUnit<'_>> for Unit {
    fn from(stored: StoredUnit<'_>) -> Self {
        Self {
            image: stored.image.into_owned(),
            digest: stored.image_digest.into_owned(),
            network: stored.network.map(Cow::into_owned),
            user: stored.user.map(Cow::into_owned),
            cpus: stored.cpus,
            memory_bytes: stored.memory_bytes,
            egress_check: stored
                .egress_check
                .map(|(argv, timeout_millis)| EgressCheck {
                    argv: argv.into_owned(),
                    timeout_millis,
                }),
            home: stored.home.into_owned(),
            lifetime_seconds: stored.lifetime_seconds,
            is_retained: stored.is_retained,
        }
    }
}
