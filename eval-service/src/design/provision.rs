//! Provisioning: a person's check that a condition can run as declared. It creates the lock.

use std::fs;

use dsh_eval_core::{
    clock,
    contract::{
        condition::Condition,
        hash::{hash_bytes, hash_condition},
        json::{get_or_insert_path, to_json_file},
        lock::{self, Capabilities, Effective, Hashed, Lock, Provisioned, to_endpoint_host},
        resolved::ResolvedCondition,
    },
    error::{Error, Result},
    model::{harness::HarnessDefinition, unit::Unit},
    reason::Reason,
    text::format_list,
};
use tokio_util::sync::CancellationToken;

use super::{library, settings::require_compatible_harness, visibility::Visibility};
use crate::{
    harness::{
        home_hash::hash_home,
        host::Host,
        program::{Program, require_supported_version},
    },
    store::{Db, format::hash_harness_definition, library::ConditionRecord},
};

/// The version of a harness whose definition states none.
const UNVERSIONED: &str = "unversioned";

/// The result of provisioning.
pub struct ProvisionReport {
    /// The conditions as they are now stored, with their locks.
    pub conditions: Vec<ConditionRecord>,
    /// Messages for the operator.
    pub notes: Vec<String>,
}

/// What caused a provisioning.
#[derive(Clone, Copy)]
pub enum Trigger<'a> {
    /// A person requested it, and thereby accepts a new version of the harness.
    Explicit,
    /// A run is starting, in which the conditions use this container.
    RunStart(Option<&'a Unit>),
}

/// Provisions the conditions `ids` at a person's request, in one transaction.
pub fn provision_conditions(
    host: &Host,
    visibility: &Visibility,
    ids: &[String],
) -> Result<ProvisionReport> {
    let conditions = host.store.read(|db| {
        ids.iter()
            .map(|id| library::require_condition(db, id))
            .collect()
    })?;
    let report = provision_unchanged(host, visibility, conditions, Trigger::Explicit)?;
    host.sandboxes.local().release_idle_slots();
    Ok(report)
}

/// Provisions exactly these `conditions`. If one is replaced concurrently, no lock is stored.
pub fn provision_unchanged(
    host: &Host,
    visibility: &Visibility,
    conditions: Vec<ConditionRecord>,
    trigger: Trigger,
) -> Result<ProvisionReport> {
    let mut provisioner = Provisioner {
        host,
        visibility,
        trigger,
        notes: Vec::new(),
    };
    let mut locked_conditions = Vec::new();
    for condition in &conditions {
        locked_conditions.push(provisioner.lock_condition(condition)?);
    }

    let report = ProvisionReport {
        conditions: locked_conditions,
        notes: provisioner.notes,
    };
    host.store.write(move |db| {
        for (original, locked) in conditions.iter().zip(&report.conditions) {
            replace_condition(db, original, locked)?;
        }
        Ok(report)
    })
}

/// Stores `locked`. Refuses if the stored declaration is neither `original`'s nor `locked`'s.
fn replace_condition(db: &Db, original: &ConditionRecord, locked: &ConditionRecord) -> Result<()> {
    let id = &original.id;
    let is_unchanged = db.find_condition(id)?.is_some_and(|current| {
        current.declaration == original.declaration || current.declaration == locked.declaration
    });
    if !is_unchanged {
        let message = format!("condition {id} changed while it was being provisioned: try again");
        return Err(Error::aborted(Reason::ConditionChanged, message));
    }
    db.put_condition(locked)
}

/// Measures conditions, and collects notes about them.
struct Provisioner<'a> {
    host: &'a Host,
    visibility: &'a Visibility,
    trigger: Trigger<'a>,
    notes: Vec<String>,
}

impl Provisioner<'_> {
    /// Returns `stored` with its measured fields filled in, and with a new lock.
    fn lock_condition(&mut self, stored: &ConditionRecord) -> Result<ConditionRecord> {
        let id = &stored.id;
        let resolved = ResolvedCondition::new(id, Some(&stored.declaration), None);
        let (Some(condition), Some(original)) = (resolved.condition, resolved.document) else {
            let message = format_list(resolved.findings.errors.iter().map(|error| &error.message));
            return Err(Error::failed_precondition(
                Reason::ConditionInvalid,
                message,
            ));
        };
        let harness = self
            .host
            .store
            .read(|db| require_compatible_harness(db, id, &condition))?;
        let home_sha = self.hash_scoped_home(id, &condition, &harness)?;

        let measured_version = self.measure_version(&condition, &harness)?;
        require_supported_version(&harness, measured_version.as_deref())?;
        let declared_version = condition.harness.version.as_deref();
        let version = measured_version
            .as_deref()
            .or(declared_version)
            .unwrap_or(UNVERSIONED);
        if let Some(declared_version) = declared_version
            && declared_version != version
        {
            self.accept_new_version(id, declared_version, version)?;
        }

        let mut document = original.clone();
        *get_or_insert_path(&mut document, "harness.version") = version.into();
        *get_or_insert_path(&mut document, "home.sha") = home_sha.as_str().into();
        let lock = Lock {
            schema: lock::SCHEMA_NAME.into(),
            condition: id.clone(),
            sha: hash_condition(&document),
            home: Some(Hashed { sha: home_sha }),
            provisioned: Some(describe_provisioning(
                &condition,
                &harness,
                measured_version,
            )),
        };
        // An unchanged declaration keeps its original bytes.
        let declaration = if document == original {
            stored.declaration.clone()
        } else {
            to_json_file(&document)
        };
        Ok(ConditionRecord {
            id: id.clone(),
            declaration,
            lock: Some(to_json_file(&lock)),
            locked_harness_hash: Some(hash_harness_definition(&harness)),
            needs_explicit_provision: false,
        })
    }

    /// Creates the condition's scoped home if necessary, and returns its hash.
    fn hash_scoped_home(
        &mut self,
        id: &str,
        condition: &Condition,
        harness: &HarnessDefinition,
    ) -> Result<String> {
        let directory = self
            .host
            .home
            .get_scoped_home(&harness.name, condition.scope.as_deref());
        fs::create_dir_all(&directory)?;
        let hash = hash_home(&directory)?;
        if !hash.skipped.is_empty() {
            self.notes.push(format!(
                "{id}: these files of its home reach the subject, but home.sha does not cover \
                 them: {}",
                format_list(&hash.skipped)
            ));
        }
        Ok(hash.sha)
    }

    /// Notes that the harness's version has changed. Refuses unless a person asked to provision.
    fn accept_new_version(&mut self, id: &str, declared: &str, actual: &str) -> Result<()> {
        if let Trigger::RunStart(_) = self.trigger {
            let message = format!(
                "condition {id} declares version {declared}, but its harness has {actual}: a \
                 person accepts that with `dsh-eval conditions provision {id}`"
            );
            return Err(Error::failed_precondition(Reason::VersionMismatch, message));
        }
        self.notes.push(format!(
            "{id}: harness.version was {declared}, and is now {actual}"
        ));
        Ok(())
    }

    /// Queries the version where the condition will run. If no run determines that, a condition
    /// with a `unit` uses the first allowed image that has its program, or else this machine.
    fn measure_version(
        &self,
        condition: &Condition,
        harness: &HarnessDefinition,
    ) -> Result<Option<String>> {
        let stop = CancellationToken::new();
        let query_version = |unit: Option<Unit>| {
            let mut view = self.visibility.create_view(Vec::new())?;
            view.unit = unit;
            Program::from_harness(harness, &view)?.query_version(self.host, harness, &stop)
        };
        if let Trigger::RunStart(unit) = self.trigger {
            return query_version(unit.cloned());
        }

        if let Some(containers) = self.host.sandboxes.containers()
            && condition.unit.is_some()
        {
            for image in &containers.options.allow_image {
                if let Ok(unit) =
                    containers.pin_image(containers.options.create_default_unit(image), &stop)
                    && let Ok(version) = query_version(Some(unit))
                {
                    return Ok(version);
                }
            }
        }
        query_version(None)
    }
}

/// The `provisioned` section of a lock.
fn describe_provisioning(
    condition: &Condition,
    harness: &HarnessDefinition,
    measured_version: Option<String>,
) -> Provisioned {
    // The content of another program's preset is unknown, so only its name and harness are hashed.
    let capabilities = condition.preset.as_ref().map(|preset| Capabilities {
        sha: hash_bytes(format!("{}\0{preset}", hash_harness_definition(harness))),
        preset: Some(preset.clone()),
        source: None,
        snapshot: None,
    });
    Provisioned {
        at: clock::get_current_time().into(),
        cli_version: measured_version,
        effective: Effective {
            model: condition.model.declared.clone(),
            reasoning_effort: Some(condition.reasoning.effort.clone()),
            permissions: Some(condition.permissions.clone()),
            endpoint: Some(to_endpoint_host(condition.endpoint())),
        },
        preset: condition.preset.clone(),
        capabilities,
    }
}
