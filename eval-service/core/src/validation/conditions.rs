//! The checks of a plan's conditions that depend on their roles in it.

use std::sync::Arc;

use crate::contract::{condition::Condition, diagnostic::Findings, resolved::ResolvedCondition};

pub(super) fn check_conditions(
    subjects: &[Arc<ResolvedCondition>],
    judges: &[Arc<ResolvedCondition>],
    has_unit: bool,
) -> Findings {
    let mut findings = Findings::default();
    for subject in subjects {
        findings.add_all_for_condition(&subject.id, &subject.findings);
        if has_unit && let Some(condition) = &subject.condition {
            findings.add_all_for_condition(&subject.id, &check_scoped_home(&subject.id, condition));
        }
    }
    for judge in judges {
        let mut judge_findings = judge.findings.clone();
        if let Some(condition) = &judge.condition
            && condition.model.declared.is_none()
        {
            let message = format!("judge {} must declare its model", judge.id);
            judge_findings.add_error("JUDGE_MODEL_UNDECLARED", message);
        }
        findings.add_all_for_condition(&judge.id, &judge_findings);
    }
    if has_unit {
        check_claude_scopes(subjects, judges, &mut findings);
    }
    findings
}

fn check_scoped_home(id: &str, condition: &Condition) -> Findings {
    let mut findings = Findings::default();
    let scoped_home = condition.unit.as_ref().map(|unit| &unit.scoped_home);
    let Some(scoped_home) =
        scoped_home.filter(|home| !home.container.is_empty() && !home.var.is_empty())
    else {
        let message = format!(
            "condition {id} needs unit.scopedHome to run in a container; \
             `dsh-eval conditions new --container` writes it"
        );
        findings.add_error("UNIT_SCOPED_HOME_MISSING", message);
        return findings;
    };

    if !scoped_home.container.starts_with('/') {
        let message = format!("condition {id}: unit.scopedHome.container must start with '/'");
        findings.add_error("UNIT_SCOPED_HOME_RELATIVE", message);
    }
    if !condition.env.keys.contains(&scoped_home.var) {
        let message = format!("condition {id}: env.keys must name {}", scoped_home.var);
        findings.add_error("UNIT_SCOPED_HOME_VAR_UNDECLARED", message);
    }
    findings
}

/// A condition that runs Claude Code.
struct ClaudeCondition<'a> {
    id: &'a str,
    scope: Option<&'a str>,
}

/// Claude Code rewrites its login when it refreshes it, so a container and the host cannot share
/// one.
fn check_claude_scopes(
    subjects: &[Arc<ResolvedCondition>],
    judges: &[Arc<ResolvedCondition>],
    findings: &mut Findings,
) {
    let subjects = list_claude_conditions(subjects);
    for subject in subjects.iter().filter(|subject| subject.scope.is_none()) {
        let message = format!(
            "condition {} runs claude-code in a container, so it needs a scope",
            subject.id
        );
        findings.add_error("CLAUDE_CONTAINER_SCOPE_MISSING", message);
    }
    for judge in list_claude_conditions(judges) {
        if judge.scope.is_some()
            && let Some(subject) = subjects.iter().find(|subject| subject.scope == judge.scope)
        {
            let message = format!(
                "judge {} shares its scope with {}, which runs in a container",
                judge.id, subject.id
            );
            findings.add_error("CLAUDE_CONTAINER_SCOPE_SHARED", message);
        }
    }
}

fn list_claude_conditions(conditions: &[Arc<ResolvedCondition>]) -> Vec<ClaudeCondition<'_>> {
    let mut claude_conditions = Vec::new();
    for resolved in conditions {
        if let Some(condition) = &resolved.condition
            && condition.harness.name == "claude-code"
        {
            claude_conditions.push(ClaudeCondition {
                id: &resolved.id,
                scope: condition.scope.as_deref(),
            });
        }
    }
    claude_conditions
}
