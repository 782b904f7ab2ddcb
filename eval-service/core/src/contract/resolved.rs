//! A condition checked together with its lock.

use dsh_eval_document::parse_json;
use serde_json::Value;

use super::{
    condition::{self, Condition},
    diagnostic::Findings,
    hash,
    ids::is_sha256,
    lock::{Lock, to_endpoint_host},
    readiness::Readiness,
};

/// A condition with its lock and the diagnostics of both.
#[derive(Clone, Debug, Default)]
pub struct ResolvedCondition {
    pub id: String,
    /// The parsed file, whether valid or not.
    pub document: Option<Value>,
    /// Set only if the declaration has no errors, as is `sha`.
    pub condition: Option<Condition>,
    pub sha: Option<String>,
    pub lock: Option<Lock>,
    pub status: Readiness,
    pub findings: Findings,
}

impl ResolvedCondition {
    /// Checks the files of a condition and of its lock, either of which may be absent.
    pub fn new(id: &str, declaration: Option<&[u8]>, lock_file: Option<&[u8]>) -> Self {
        let mut resolved = Self {
            id: id.into(),
            ..Self::default()
        };
        resolved.read_declaration(declaration);
        if resolved.condition.is_some() {
            resolved.status = Readiness::Unready;
            resolved.read_lock(lock_file);
        }
        resolved
    }

    /// Whether the lock was made for this declaration and its home.
    pub fn lock_matches(&self) -> bool {
        let Some(lock) = &self.lock else { return false };
        let declared_home = self
            .condition
            .as_ref()
            .and_then(|condition| condition.home.sha.as_deref());
        self.sha.as_ref() == Some(&lock.sha) && lock.home_sha() == declared_home
    }

    fn read_declaration(&mut self, file: Option<&[u8]>) {
        let id = &self.id;
        match file.map(parse_json) {
            None => self.findings.add_warning(
                "CONDITION_FILE_MISSING",
                format!("the library has no condition {id}"),
            ),
            Some(Err(error)) => self
                .findings
                .add_error("CONDITION_MALFORMED", format!("condition {id} {error}")),
            Some(Ok(document)) => {
                self.condition = condition::check_declaration(id, &document, &mut self.findings);
                if self.condition.is_some() {
                    self.sha = Some(hash::hash_condition(&document));
                }
                self.document = Some(document);
            }
        }
    }

    fn read_lock(&mut self, file: Option<&[u8]>) {
        let id = &self.id;
        let Some(file) = file else {
            self.findings.add_warning(
                "LOCK_MISSING",
                format!("condition {id} has not been provisioned yet"),
            );
            return;
        };

        let error = match parse_lock(file) {
            Ok(lock) if lock.condition == *id && is_sha256(&lock.sha) => {
                self.lock = Some(lock);
                self.compare_lock();
                return;
            }
            Ok(lock) => {
                self.lock = Some(Lock {
                    provisioned: None,
                    ..lock
                });
                "names another condition, or its sha is not 64 hex digits".into()
            }
            Err(error) => error,
        };
        self.findings.add_warning(
            "LOCK_MALFORMED",
            format!("the lock of condition {id} {error}"),
        );
    }

    /// Compares a well-formed lock with the declaration, and decides whether the condition is
    /// ready.
    fn compare_lock(&mut self) {
        let (Some(condition), Some(lock)) = (&self.condition, &self.lock) else {
            return;
        };
        let id = &self.id;
        if self.sha.as_ref() != Some(&lock.sha) {
            self.findings.add_warning(
                "LOCK_STALE",
                format!("condition {id} has changed since it was provisioned"),
            );
        }
        check_home(id, condition, lock, &mut self.findings);
        check_preset(id, condition, lock, &mut self.findings);
        let settings_match = check_settings(id, condition, lock, &mut self.findings);

        if settings_match && condition.home.sha.is_some() && self.lock_matches() {
            self.status = Readiness::Ready;
        }
    }
}

/// The error completes the sentence "the lock ...".
fn parse_lock(file: &[u8]) -> Result<Lock, String> {
    let document = parse_json(file)?;
    Lock::from_json(&document).map_err(|errors| format!("breaks its schema: {}", errors.join("; ")))
}

fn check_home(id: &str, condition: &Condition, lock: &Lock, findings: &mut Findings) {
    let Some(declared_sha) = &condition.home.sha else {
        return;
    };
    match lock.home_sha() {
        None => findings.add_warning(
            "HOME_NOT_PROVISIONED",
            format!("condition {id} declares home.sha, but its lock has none"),
        ),
        Some(locked_sha) if locked_sha != declared_sha => findings.add_warning(
            "HOME_MISMATCH",
            format!("condition {id}: home.sha differs from its lock's"),
        ),
        Some(_) => {}
    }
}

fn check_preset(id: &str, condition: &Condition, lock: &Lock, findings: &mut Findings) {
    let Some(preset) = &condition.preset else {
        return;
    };
    let Some(capabilities) = lock.capabilities() else {
        findings.add_warning(
            "CAPABILITIES_NOT_PROVISIONED",
            format!("condition {id}: preset {preset} has not been measured"),
        );
        return;
    };
    if let Some(measured) = &capabilities.preset
        && measured != preset
    {
        findings.add_warning(
            "CAPABILITIES_PRESET_MISMATCH",
            format!("condition {id} declares preset {preset}, but {measured} was measured"),
        );
    }
}

/// Returns false if the lock records other permissions or another endpoint than is declared.
fn check_settings(id: &str, condition: &Condition, lock: &Lock, findings: &mut Findings) -> bool {
    let Some(provisioned) = &lock.provisioned else {
        findings.add_warning(
            "PROVISION_RECORD_MISSING",
            format!("the lock of condition {id} does not say what was provisioned"),
        );
        return true;
    };

    let effective = &provisioned.effective;
    let declared_host = condition.model.endpoint.as_deref().map(to_endpoint_host);
    let mut settings_match = true;
    for (field, declared, effective) in [
        (
            "permissions",
            Some(&condition.permissions),
            &effective.permissions,
        ),
        (
            "model.endpoint",
            declared_host.as_ref(),
            &effective.endpoint,
        ),
    ] {
        if let (Some(declared), Some(effective)) = (declared, effective)
            && declared != effective
        {
            let message = format!(
                "condition {id} declares {field} {declared}, but {effective} was provisioned"
            );
            findings.add_warning("PROVISION_MISMATCH", message);
            settings_match = false;
        }
    }
    settings_match
}
