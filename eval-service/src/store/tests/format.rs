use dsh_eval_core::{
    files::blob::StoredFile,
    model::{
        attempt::Attempt,
        cell::CellSummary,
        experiment::ExperimentRecord,
        harness::HarnessDefinition,
        registration::Registration,
        run::{Closure, RunMeta},
        snapshot::{RunSpec, TaskSnapshot},
    },
};
use serde_json::{Value, json};

use crate::store::{format::*, testing::TestStore};

/// Parses `$text` as `$stored`, converts it to `$live` and back, and returns the JSON.
macro_rules! round_trip {
    ($stored:ident, $live:ident, $text:expr) => {{
        let live = $live::from(serde_json::from_str::<$stored>($text).unwrap());
        json!($stored::from(&live))
    }};
}

fn round_trip_record(table: &str, text: &str) -> Value {
    match table {
        "attempts" => round_trip!(StoredAttempt, Attempt, text),
        "cells" => round_trip!(StoredCellSummary, CellSummary, text),
        "experiments" => round_trip!(StoredExperiment, ExperimentRecord, text),
        "harnesses" => round_trip!(StoredHarnessDefinition, HarnessDefinition, text),
        "registrations" => round_trip!(StoredRegistration, Registration, text),
        "run_items" => round_trip!(StoredTaskSnapshot, TaskSnapshot, text),
        "run_notes" => round_trip!(StoredClosure, Closure, text),
        "run_specs" => round_trip!(StoredRunSpec, RunSpec, text),
        "runs" => round_trip!(StoredRunMeta, RunMeta, text),
        "contents" => {
            let stored: Vec<StoredFileEntry> = serde_json::from_str(text).unwrap();
            let files: Vec<StoredFile> = convert_each(stored);
            encode_files(&files)
        }
        _ => panic!("table {table} has no stored type"),
    }
}

#[test]
fn every_json_column_of_format_1_round_trips() {
    let fixture = TestStore::from_fixture();
    for (table, sql) in [
        ("attempts", "SELECT record FROM attempts"),
        ("cells", "SELECT digest FROM cells"),
        ("experiments", "SELECT record FROM experiments"),
        ("harnesses", "SELECT record FROM harnesses"),
        ("registrations", "SELECT record FROM registrations"),
        ("run_items", "SELECT kit FROM run_items"),
        ("run_notes", "SELECT payload FROM run_notes"),
        (
            "run_notes",
            "SELECT closure FROM runs WHERE closure IS NOT NULL",
        ),
        ("run_specs", "SELECT spec FROM run_specs"),
        ("runs", "SELECT meta FROM runs"),
    ] {
        let records = fixture.query_strings(sql);
        assert!(!records.is_empty(), "{sql}");
        for text in records {
            let expected: Value = serde_json::from_str(&text).unwrap();
            assert_eq!(round_trip_record(table, &text), expected, "{sql}");
        }
    }
}

/// The samples set the optional keys that the fixture lacks. Key order matters to hashes.
#[test]
fn optional_keys_round_trip_in_order() {
    let samples: Value = serde_json::from_str(include_str!("format_samples.json")).unwrap();
    for (table, sample) in samples.as_object().unwrap() {
        let text = sample.to_string();
        assert_eq!(round_trip_record(table, &text).to_string(), text);
    }
}

#[test]
fn missing_keys_have_defaults_and_unknown_keys_are_ignored() {
    let summary = round_trip_record("cells", r#"{"unknown": 1}"#);
    assert_eq!(summary, json!({"spent": {}}));

    let text = r#"{"attempt": 1, "state": "pending", "openedAt": 0, "history": [],
                   "checkpoints": [], "artifacts": [], "unknown": 1}"#;
    assert_eq!(
        round_trip_record("attempts", text)["observed"],
        json!({"spent": {}})
    );
}

#[test]
fn harness_definition_rejects_unknown_keys() {
    let parse = serde_json::from_str::<StoredHarnessDefinition>;
    assert!(parse(r#"{"name": "a"}"#).is_ok());
    assert!(parse(r#"{"name": "a", "unknown": 1}"#).is_err());
}
