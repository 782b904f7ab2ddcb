//! Compatibility with the TypeScript implementation's files and hashes, in `DSH_EVAL_FIXTURES`.

use std::fs;

use dsh_eval_core::{contract::hash, model::machine::StateMachine, validation::local};
use dsh_eval_document::parse_json;
use eval_service::{harness::home_hash::hash_home, store::format::StoredMachine};
use serde_json::{Value, json};

use crate::support::{repo::copy_directory, *};

const SET_PATH: &str = "upstream/dataset/datasets/harness-comparison";
/// Submits the output of the set's first two stages. Its model name is the value of `feasible`.
const SUBJECT_SCRIPT: &str = r#"echo words >$DSH_EVAL_STAGE.md; echo right >answer
echo '{"design_decisions": [], "out_of_scope": [], "host_change_risks": [],
  "acceptance_criteria": []}' >stage1.json
echo '{"feasible": '$DSH_EVAL_MODEL', "mechanisms_considered": [],
  "stage1_risks_resolved": [], "iterations": []}' >stage2.json"#;

#[test]
#[ignore = "needs the fixtures"]
fn document_hashes_match_the_upstream_vectors() {
    for vector in read_hash_vectors("conditions") {
        let actual = hash::hash_condition(&vector["condition"]);
        assert_eq!(actual, vector["sha256"], "{}", vector["name"]);
    }

    for vector in read_hash_vectors("canonicalForm") {
        let document = parse_json(expect_string(&vector["inputText"]).as_bytes()).unwrap();
        assert_eq!(hash::to_canonical_json(&document), vector["canonical"]);
    }

    for vector in read_hash_vectors("plans") {
        let file_text = expect_string(&vector["fileText"]);
        let plan = parse_json(file_text.as_bytes()).unwrap();
        assert_eq!(hash::hash_document(&plan), vector["planHash"]);
        assert_eq!(hash::hash_bytes(file_text), vector["planFileHash"]);
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn home_hashes_match_the_upstream_vectors() {
    for vector in read_hash_vectors("homes") {
        let deployment = TestDeployment::new_stopped();
        for (path, content) in vector["tree"].as_object().unwrap() {
            deployment.write_file(path, expect_string(content));
        }

        let actual = hash_home(deployment.root()).unwrap();
        assert_eq!(json!(actual.sha), vector["sha"]);
        assert_eq!(json!(actual.files), vector["includedInOrder"]);
        assert_eq!(json!(actual.skipped.len()), vector["denied"]);
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn upstream_documents_are_valid() {
    let deployment = TestDeployment::new();
    let validate_fixture = |path: &str| deployment.run_cli(&["validate", &get_fixture_path(path)]);
    let list_warning_codes = |result: &Value| get_column(expect_array(&result["warnings"]), "code");

    for (name, expected_schema) in [
        ("condition", "dataseek.condition/1"),
        ("lock", "dataseek.condition-lock/1"),
        ("lock-preset", "dataseek.condition-lock/1"),
        ("verdict", "dataseek.verdict/1"),
        ("verdict-ratio", "dataseek.verdict/1"),
    ] {
        let result = validate_fixture(&format!("upstream/protocol/{name}.example.json"));
        assert_eq!(result["schema"], expected_schema, "{name}");
        assert_eq!(list_warning_codes(&result), json!([]), "{name}");
    }

    let result = validate_fixture("upstream/protocol/plan.example.json");
    assert_eq!(
        list_warning_codes(&result),
        json!(["DATASET_ROOT_UNRESOLVABLE"])
    );

    let result = validate_fixture(&format!("{SET_PATH}/plans/i1-walk.json"));
    assert_eq!(
        list_warning_codes(&result),
        json!([
            "COMMIT_UNRESOLVED",
            "UNRESOLVED_FIELD",
            "UNRESOLVED_FIELD",
            "LOCK_MISSING"
        ])
    );

    let condition_path = get_fixture_path(&format!("{SET_PATH}/conditions/dsh-exec.json"));
    let result = deployment.run_cli(&["conditions", "add", &condition_path]);
    assert_eq!(
        result["conditions"][0]["unresolved"],
        json!(["model.endpoint", "home.sha"])
    );
}

#[test]
#[ignore = "needs the fixtures"]
fn upstream_manifest_generates_the_upstream_state_machine() {
    let set = local::load_set(get_fixture_path(SET_PATH).as_ref()).unwrap();
    let stages = &set.manifest.as_ref().unwrap().stages[..2];
    let machine = StateMachine::from_stages(&set, stages);
    let actual = json!(StoredMachine::from(&machine));

    // The template's schema paths are relative to its own directory, and ours to the set's.
    let template = read_json_fixture(&format!("{SET_PATH}/templates/bench-v1.json"));
    let template_text = template.to_string().replace("../schemas", "schemas");
    let expected: Value = serde_json::from_str(&template_text).unwrap();
    for key in ["states", "transitions", "releasableStates"] {
        assert_eq!(actual[key], expected[key], "{key}");
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn upstream_set_completes_halts_or_rejects_by_stage_output() {
    let deployment = TestDeployment::new();
    let prompts = [
        ("visible/prompts/stage1.md", "Design"),
        ("visible/prompts/stage2.md", "Plan"),
    ];
    let repo = deployment.add_dataset(1, &prompts);
    copy_directory(
        get_fixture_path(SET_PATH).as_ref(),
        &repo.path.join("datasets/s"),
    );
    repo.commit_files(&[]);
    deployment.add_shell_conditions(SUBJECT_SCRIPT, &["true", "false", "null"]);

    let experiment_id =
        deployment.draft_experiment("true,false,null", &["--stages", "stage1,stage2"]);
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(
        get_column(&cells, "outcome"),
        json!(["completed", "halted", "rejected"])
    );
}

fn get_fixture_path(relative_path: &str) -> String {
    let path = get_required_path("DSH_EVAL_FIXTURES").join(relative_path);
    path.into_string().unwrap()
}

fn read_json_fixture(relative_path: &str) -> Value {
    serde_json::from_slice(&fs::read(get_fixture_path(relative_path)).unwrap()).unwrap()
}

/// Reads one group of test vectors, which must not be empty.
fn read_hash_vectors(group: &str) -> Vec<Value> {
    let vectors = expect_array(&read_json_fixture("hash-vectors.json")[group]).to_vec();
    assert!(!vectors.is_empty(), "hash-vectors.json has no {group}");
    vectors
}
