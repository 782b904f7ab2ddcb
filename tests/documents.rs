//! The documents that users write (conditions, plans and locks), with every diagnostic.

use dsh_eval_core::contract::hash::hash_condition;
use serde_json::{Value, json};

use crate::support::*;

/// The hash of [`create_condition`], as stated in the tests of the original implementation.
const CONDITION_HASH: &str = "3afb40c930e0eaff946f7ee920b8b50db03a4db4e77a9a2cf896fdc01a328b55";

#[test]
fn each_defect_in_a_plans_fields_has_its_code() {
    for (plan_patch, expected_codes) in [
        (json!({"reps": 2.0}), &[][..]),
        (json!([]), &["E PLAN_SCHEMA"]),
        (
            json!({"surprise": 1, "name": 5}),
            &["E PLAN_SCHEMA", "E PLAN_SCHEMA"],
        ),
        (
            json!({"dataset": {"selection": {"mode": "random", "pool": 3, "count": 1, "seed": 1}}}),
            &["E PLAN_SCHEMA"],
        ),
        (
            json!({"conditions": [], "stages": [], "dataset": {"items": []}}),
            &["E CONDITIONS_EMPTY", "E ITEMS_EMPTY", "E STAGES_EMPTY"],
        ),
        (
            json!({"conditions": ["a", "../a", "a"]}),
            &["E CONDITION_ID_INVALID", "E CONDITIONS_DUPLICATED"],
        ),
        (json!({"dataset": {"set": "s"}}), &["E DATASET_FORM"]),
        (
            json!({"dataset": {"commit": null}}),
            &["W COMMIT_UNRESOLVED"],
        ),
        (
            json!({"dataset": {"items": ["t", "t", "u"]}}),
            &["E ITEMS_DUPLICATED", "E ITEM_UNKNOWN"],
        ),
        (
            json!({"reps": 0, "budget": {"activeMinutes": 0, "turns": 0}}),
            &["E REPS_INVALID", "E BUDGET_INVALID", "E BUDGET_INVALID"],
        ),
        (
            json!({"expectedNs": [], "retry": {"infrastructure": -1}, "exports": " "}),
            &[
                "E EXPECTED_NS_EMPTY",
                "E RETRY_INVALID",
                "E EXPORTS_INVALID",
            ],
        ),
        (
            json!({"expectedNs": ["script", "llm-draft"]}),
            &[
                "E JUDGE_REQUIRED_FOR_LLM_DRAFT",
                "W EXPECTED_NS_NO_PROBE",
                "W EXPECTED_NS_NO_RUBRIC",
            ],
        ),
        (
            json!({"judge": {"conditions": [], "samples": 1}}),
            &["E JUDGE_INCOMPLETE"],
        ),
        (
            json!({"judge": {"conditions": ["a", "j", "j"], "samples": -1}}),
            &[
                "E JUDGE_SAMPLES_INVALID",
                "E JUDGE_IS_SAME_CONDITION",
                "E JUDGE_DUPLICATED",
            ],
        ),
        (
            json!({"unit": {"image": "i", "egressCheck": {"command": [""]}}}),
            &["E EGRESS_CHECK_MALFORMED", "E UNIT_SCOPED_HOME_MISSING"],
        ),
        (
            json!({"conditions": ["none"]}),
            &["W CONDITION_FILE_MISSING"],
        ),
    ] {
        let codes = SetDirectory::new().list_diagnostic_codes(&plan_patch);
        assert_eq!(codes, expected_codes, "{plan_patch}");
    }
}

#[test]
fn plan_is_checked_against_the_files_of_its_set() {
    let judged_plan =
        json!({"judge": {"conditions": ["j"], "samples": 1}, "expectedNs": ["llm-draft"]});
    let raw_plan = json!({"conditions": ["raw"]});
    for (plan_patch, path, content, expected_codes) in [
        (
            &json!({"expectedNs": ["script"]}),
            "verify/probes/P.SH",
            "",
            &[][..],
        ),
        (
            &judged_plan,
            "items/t/grading/rubric.yml",
            "items: [{id: A, kind: human}]",
            &["W EXPECTED_NS_NO_LLM_DRAFT_CRITERIA"],
        ),
        (
            &judged_plan,
            "items/t/grading/rubric.yml",
            "items: [{id: A, kind: llm-draft, criterion: Good}]",
            &[],
        ),
        (
            &raw_plan,
            "conditions/raw.json",
            "{",
            &["E CONDITION_MALFORMED"],
        ),
        (
            &raw_plan,
            "conditions/raw.json",
            &create_condition().to_string(),
            &[
                "W UNRESOLVED_FIELD",
                "W UNRESOLVED_FIELD",
                "W UNRESOLVED_FIELD",
                "W UNRESOLVED_FIELD",
                "W LOCK_MISSING",
            ],
        ),
    ] {
        let set = SetDirectory::new();
        set.write_file(path, content);
        let codes = set.list_diagnostic_codes(plan_patch);
        assert_eq!(codes, expected_codes, "{path}: {content}");
    }
}

#[test]
fn plan_is_checked_against_its_conditions() {
    let judged_plan = json!({"judge": {"conditions": ["j"], "samples": 1}});
    let container_plan = override_members(judged_plan.clone(), &json!({"unit": {"image": "i"}}));
    let unscoped_claude = json!({
        "harness": {"name": "claude-code"},
        "permissions": "skip",
        "unit": {"scopedHome": {"container": "/c", "var": "DEEPSEEK_API_KEY"}},
    });
    let scoped_claude = override_members(unscoped_claude.clone(), &json!({"scope": "s"}));
    let unchanged = json!({});

    for (plan_patch, subject_patch, judge_patch, expected_codes) in [
        (
            &judged_plan,
            &unchanged,
            &json!({"model": {"declared": null}}),
            &["E JUDGE_MODEL_UNDECLARED", "W UNRESOLVED_FIELD"][..],
        ),
        (
            &container_plan,
            &json!({"unit": {"scopedHome": {"container": "c", "var": "OTHER"}}}),
            &unchanged,
            &[
                "E UNIT_SCOPED_HOME_RELATIVE",
                "E UNIT_SCOPED_HOME_VAR_UNDECLARED",
            ],
        ),
        (
            &container_plan,
            &unscoped_claude,
            &unchanged,
            &["E CLAUDE_CONTAINER_SCOPE_MISSING"],
        ),
        (
            &container_plan,
            &scoped_claude,
            &scoped_claude,
            &["E CLAUDE_CONTAINER_SCOPE_SHARED"],
        ),
    ] {
        let set = SetDirectory::new();
        set.write_condition("a", subject_patch, &unchanged);
        set.write_condition("j", judge_patch, &unchanged);
        let codes = set.list_diagnostic_codes(plan_patch);
        assert_eq!(codes, expected_codes, "{subject_patch} {judge_patch}");
    }
}

#[test]
fn each_defect_in_a_condition_or_its_lock_has_its_code() {
    let other_hash = "b".repeat(64);
    let create_capabilities = |preset: &str| -> Value {
        json!({"provisioned": {"capabilities": {"sha": other_hash, "preset": preset}}})
    };
    for (condition_patch, lock_patch, expected_codes, expected_status) in [
        (json!({}), json!({}), &[][..], "ready"),
        (
            json!({"permissions": "all", "scope": null}),
            json!({}),
            &["E CONDITION_SCHEMA", "E CONDITION_SCHEMA"],
            "missing",
        ),
        (
            json!({"harness": {"name": "kimi"}, "scope": "A", "preset": "p", "home": {"sha": "x"}}),
            json!({}),
            &[
                "E PERMISSION_NOT_FOR_HARNESS",
                "E SCOPE_NAME",
                "E PRESET_NOT_FOR_HARNESS",
                "E SHA_FORMAT",
            ],
            "missing",
        ),
        (
            json!({}),
            json!({"extra": 1}),
            &["W LOCK_MALFORMED"],
            "unready",
        ),
        (
            json!({}),
            json!({"condition": "b"}),
            &["W LOCK_MALFORMED"],
            "unready",
        ),
        (
            json!({}),
            json!({"sha": other_hash}),
            &["W LOCK_STALE"],
            "unready",
        ),
        (
            json!({}),
            json!({"home": null}),
            &["W HOME_NOT_PROVISIONED"],
            "unready",
        ),
        (
            json!({}),
            json!({"home": {"sha": other_hash}}),
            &["W HOME_MISMATCH"],
            "unready",
        ),
        (
            json!({"preset": "p"}),
            json!({}),
            &["W CAPABILITIES_NOT_PROVISIONED"],
            "ready",
        ),
        (
            json!({"preset": "p"}),
            create_capabilities("q"),
            &["W CAPABILITIES_PRESET_MISMATCH"],
            "ready",
        ),
        (
            json!({"preset": "p"}),
            create_capabilities("p"),
            &[],
            "ready",
        ),
        (
            json!({}),
            json!({"provisioned": null}),
            &["W PROVISION_RECORD_MISSING"],
            "ready",
        ),
        (
            json!({}),
            json!({"provisioned": {"effective": {"permissions": "skip", "endpoint": "default"}}}),
            &["W PROVISION_MISMATCH", "W PROVISION_MISMATCH"],
            "unready",
        ),
    ] {
        let set = SetDirectory::new();
        set.write_condition("a", &condition_patch, &lock_patch);
        let validation = set.validate_plan(&json!({}));

        let case = format!("{condition_patch} {lock_patch}");
        assert_eq!(format_codes(&validation), expected_codes, "{case}");
        let status = &validation["conditions"][0]["status"];
        assert_eq!(status, expected_status, "{case}");
    }
}

#[test]
fn condition_hash_is_independent_of_file_format() {
    let deployment = TestDeployment::new();
    let yaml = "\u{feff}# A comment\r\n\
        env: {keys: [DEEPSEEK_API_KEY]}\r\n\
        schema: dataseek.condition/1\r\n\
        harness:\r\n  name: dsh\r\n  version:\r\n  drive: exec\r\n\
        model: {declared: ~, endpoint: ~}\r\n\
        reasoning: {effort: default}\r\n\
        permissions: unrestricted\r\n\
        instructions: none\r\n\
        preset: null\r\n\
        skills: {pack: null}\r\n\
        home: {sha: null}\r\n\
        notes: not hashed\r\n";
    deployment.write_file("a.json", format!("\u{feff}{:#}\r\n", create_condition()));
    let yaml_path = deployment.write_file("b.YAML", yaml);

    let added = deployment.run_cli_line("conditions add a.json b.YAML");
    assert_eq!(
        get_column(expect_array(&added["conditions"]), "sha"),
        json!([CONDITION_HASH, CONDITION_HASH])
    );
    for path_or_id in [&yaml_path, "b"] {
        let result = deployment.run_cli(&["conditions", "hash", path_or_id]);
        assert_eq!(result["sha"], CONDITION_HASH);
    }
    let diff = deployment.run_cli_line("conditions diff a b");
    assert_eq!(diff["notesOnly"], true);

    // If one file is refused, no file is added.
    let changed = merge_json(create_condition(), &json!({"reasoning": {"effort": "low"}}));
    deployment.write_file("a.json", changed.to_string());
    deployment.write_file("c.json", create_condition().to_string());
    deployment.write_file("d.yml", "schema: dataseek.condition/1\nharnes: x");
    deployment.assert_cli_line_fails(
        "conditions add c.json a.json",
        &["reasoning.effort", "--replace"],
    );
    deployment.assert_cli_line_fails(
        "conditions add c.json d.yml",
        &["$.harnes is not a known key"],
    );
    assert_eq!(deployment.run_cli_line("conditions list")["total"], 2);

    let replaced = deployment.run_cli_line("conditions add --replace a.json");
    assert_eq!(replaced["conditions"][0]["reasoning"], "low");
}

#[test]
fn changing_the_harness_resets_permissions_that_it_does_not_accept() {
    let deployment = TestDeployment::new();
    let overrides = json!({"harness": {"name": "claude-code"}, "permissions": "skip"});
    let source = merge_json(create_condition(), &overrides);
    deployment.write_file("source.json", source.to_string());
    deployment.run_cli_line("conditions add source.json");

    deployment.run_cli_line(
        "conditions new chat --from source --harness openai-chat --model m \
         --endpoint http://127.0.0.1/v1",
    );

    let diff = deployment.get_cli_output(&["conditions", "diff", "source", "chat"]);
    assert_contains_all(&diff, &["permissions", "unrestricted"]);
}

#[test]
fn yaml_plan_file_validates_and_runs() {
    let mut deployment = TestDeployment::new();
    deployment.add_dataset(2, &[]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    let write_plan = |dataset_members: &str| {
        let plan = format!(
            "schema: dataseek.plan/1\n\
             dataset: {{{dataset_members}, items: [t1]}}\n\
             conditions: [a]\n\
             reps: 2\n\
             stages: [solve]\n\
             order: {{seed: 1, interleave: true}}\n\
             budget: {{activeMinutes: 1, turns: 5}}\n\
             expectedNs: [script]"
        );
        deployment.write_file("mine.yaml", plan);
    };

    write_plan("registry: other, set: s, commit: main");
    let validation = deployment.run_cli_line("validate mine.yaml");
    assert_eq!(
        validation["warnings"][0]["code"],
        "DATASET_ROOT_UNRESOLVABLE"
    );
    write_plan("registry: d, set: s, commit: mian");
    deployment.assert_cli_line_fails("validate mine.yaml", &["error REF_NOT_FOUND"]);
    write_plan("registry: d, set: s, commit: null");
    deployment.assert_cli_line_fails("validate mine.yaml", &["DATASET_COMMIT_REQUIRED"]);
    deployment.assert_cli_line_fails("validate absent.json", &["PLAN_UNREADABLE"]);
    deployment.write_file("truncated.json", "{\"a\":");
    deployment.assert_cli_line_fails("validate truncated.json", &["PLAN_MALFORMED", "line 1"]);

    write_plan("registry: d, set: s, commit: main");
    let validation = deployment.run_cli_line("validate mine.yaml");
    assert_eq!(validation["conditions"][0]["status"], "unready");
    let experiment_id = expect_string(&deployment.run_cli_line("draft mine.yaml")["experimentId"]);
    assert!(experiment_id.starts_with("mine-"));
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(get_column(&cells, "score"), json!([1, 1]));

    deployment.kill_service();
    deployment.assert_cli_line_fails("validate mine.yaml", &["only the service can validate"]);
}

/// A set's directory with the task `t`, and the valid, locked conditions `a` and `j`.
struct SetDirectory {
    deployment: TestDeployment,
}

impl SetDirectory {
    fn new() -> Self {
        let set = Self {
            deployment: TestDeployment::new_stopped(),
        };
        set.write_file("manifest.yml", "stages: [{id: solve}]");
        set.write_file("items/t/visible/task.md", "");
        for id in ["a", "j"] {
            set.write_condition(id, &json!({}), &json!({}));
        }
        set
    }

    fn write_file(&self, relative_path: &str, content: &str) -> String {
        self.deployment
            .write_file(&format!("s/{relative_path}"), content)
    }

    /// Writes a resolved condition and its lock, each merged with its patch.
    /// A null in `lock_patch` removes a top-level member.
    fn write_condition(&self, id: &str, condition_patch: &Value, lock_patch: &Value) {
        let home = json!({"sha": "a".repeat(64)});
        let resolved_fields = json!({
            "harness": {"version": "1"},
            "model": {"declared": "m", "endpoint": "https://Host.example/v1"},
            "home": home,
        });
        let resolved_condition = merge_json(create_condition(), &resolved_fields);
        let condition = merge_json(resolved_condition, condition_patch);
        self.write_file(&format!("conditions/{id}.json"), &condition.to_string());

        let effective = json!({
            "model": null,
            "reasoningEffort": null,
            "permissions": null,
            "endpoint": "host.example",
        });
        let valid_lock = json!({
            "schema": "dataseek.condition-lock/1",
            "condition": id,
            "sha": hash_condition(&condition),
            "home": home,
            "provisioned": {"at": 1, "effective": effective},
        });
        let mut lock = merge_json(valid_lock, lock_patch);
        let lock_members = lock.as_object_mut().unwrap();
        lock_members.retain(|_, value| !value.is_null());
        self.write_file(&format!("conditions/{id}.lock.json"), &lock.to_string());
    }

    /// Runs `dsh-eval validate` on a valid plan merged with `plan_patch`.
    fn validate_plan(&self, plan_patch: &Value) -> Value {
        let plan = merge_json(create_plan(), plan_patch);
        let plan_path = self.write_file("plans/p.json", &plan.to_string());
        let mut command = self.deployment.create_command(CLI);
        command.args(["validate", "--json", &plan_path]);
        let output = command.output().unwrap();

        let validation: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", format_output(&output)));
        assert_eq!(output.status.success(), validation["errors"] == json!([]));
        validation
    }

    fn list_diagnostic_codes(&self, plan_patch: &Value) -> Vec<String> {
        format_codes(&self.validate_plan(plan_patch))
    }
}

/// Lists the codes of the errors, with the prefix `E`, and of the warnings, with the prefix `W`.
fn format_codes(validation: &Value) -> Vec<String> {
    let mut codes = Vec::new();
    for (prefix, key) in [("E", "errors"), ("W", "warnings")] {
        for diagnostic in expect_array(&validation[key]) {
            codes.push(format!("{prefix} {}", expect_string(&diagnostic["code"])));
        }
    }
    codes
}

fn create_condition() -> Value {
    json!({
        "schema": "dataseek.condition/1",
        "harness": {"name": "dsh", "version": null, "drive": "exec"},
        "model": {"declared": null, "endpoint": null},
        "reasoning": {"effort": "default"},
        "permissions": "unrestricted",
        "instructions": "none",
        "preset": null,
        "skills": {"pack": null},
        "home": {"sha": null},
        "env": {"keys": ["DEEPSEEK_API_KEY"]},
    })
}

fn create_plan() -> Value {
    json!({
        "schema": "dataseek.plan/1",
        "dataset": {"repo": "/absent", "id": "s", "commit": "c", "items": ["t"]},
        "conditions": ["a"],
        "reps": 1,
        "stages": ["solve"],
        "order": {"seed": 1, "interleave": true},
        "budget": {"activeMinutes": 1, "turns": 1},
        "expectedNs": ["human-final"],
    })
}

/// Merges objects recursively. Any other `patch` replaces `base`.
fn merge_json(mut base: Value, patch: &Value) -> Value {
    let (Value::Object(_), Value::Object(patch_members)) = (&base, patch) else {
        return patch.clone();
    };
    for (key, value) in patch_members {
        base[key] = merge_json(base[key].take(), value);
    }
    base
}
