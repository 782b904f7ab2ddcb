//! Exports are identical to those of release 0.1.0, and its bundles can be imported.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde_json::Value;
use walkdir::WalkDir;

use super::{
    archives::{BASIC_HOME, BUNDLES, FEATURE_HOME, list_experiments, start_from_archives},
    snapshot::diff_files,
};
use crate::support::{TestDeployment, expect_string};

const BASIC_EXPERIMENT: &str = "closed";
const FEATURE_EXPERIMENTS: [&str; 4] = ["judged", "prepared", "metered", "orchestrated"];

#[test]
fn export_of_basic_home_is_unchanged() {
    let deployment = start_from_archives(&[BASIC_HOME, BUNDLES]);
    assert_export_matches_bundle(&deployment, BASIC_EXPERIMENT, &[]);
}

#[test]
fn exports_of_feature_home_are_unchanged() {
    let deployment = start_from_archives(&[FEATURE_HOME, BUNDLES]);
    let flags = ["--layers", "visible,verify,grading", "--confirm-hidden"];
    for experiment_name in FEATURE_EXPERIMENTS {
        assert_export_matches_bundle(&deployment, experiment_name, &flags);
    }
}

#[test]
fn released_bundles_import_with_the_same_report() {
    let deployment = start_from_archives(&[BUNDLES]);
    for experiment_name in FEATURE_EXPERIMENTS.into_iter().chain([BASIC_EXPERIMENT]) {
        let bundle = find_released_bundle(&deployment, experiment_name);
        deployment.run_cli(&["import", bundle.to_str().unwrap()]);

        let experiment_id = find_experiment_id(&deployment, experiment_name);
        let report = deployment.run_cli(&["report", &experiment_id]);
        let expected_report = fs::read(bundle.join("report/report.json")).unwrap();
        let expected_report: Value = serde_json::from_slice(&expected_report).unwrap();
        assert_eq!(report, expected_report, "{experiment_name}");
    }
}

#[derive(Debug, PartialEq)]
struct BundleFile {
    relative_path: PathBuf,
    link_target: Option<PathBuf>,
    is_executable: bool,
}

#[track_caller]
fn assert_export_matches_bundle(
    deployment: &TestDeployment,
    experiment_name: &str,
    flags: &[&str],
) {
    let experiment_id = find_experiment_id(deployment, experiment_name);
    let mut arguments = vec!["export", &experiment_id, "--out", "exports"];
    arguments.extend(flags);
    let export = deployment.run_cli(&arguments);

    let actual_bundle = deployment.get_path(&expect_string(&export["bundle"]));
    let expected_bundle = find_released_bundle(deployment, experiment_name);
    assert_eq!(actual_bundle.file_name(), expected_bundle.file_name());

    let files = list_files(&expected_bundle);
    assert_eq!(list_files(&actual_bundle), files);
    for BundleFile { relative_path, .. } in files {
        let actual_path = actual_bundle.join(&relative_path);
        let expected_path = expected_bundle.join(&relative_path);
        assert!(
            read_without_export_time(&actual_path) == read_without_export_time(&expected_path),
            "{} of {experiment_name} differs:\n{}",
            relative_path.display(),
            diff_files(&expected_path, &actual_path)
        );
    }
}

fn find_experiment_id(deployment: &TestDeployment, experiment_name: &str) -> String {
    list_experiments(deployment)
        .into_iter()
        .find(|experiment| experiment.name == experiment_name)
        .unwrap()
        .id
}

fn find_released_bundle(deployment: &TestDeployment, experiment_name: &str) -> PathBuf {
    let directory = deployment.get_path(&format!("bundles/{experiment_name}"));
    let mut entries = fs::read_dir(directory).unwrap();
    entries.next().unwrap().unwrap().path()
}

/// Lists the files and symbolic links below `directory`, sorted by path.
fn list_files(directory: &Path) -> Vec<BundleFile> {
    WalkDir::new(directory)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| !entry.file_type().is_dir())
        .map(|entry| BundleFile {
            relative_path: entry.path().strip_prefix(directory).unwrap().into(),
            link_target: fs::read_link(entry.path()).ok(),
            is_executable: fs::metadata(entry.path()).unwrap().mode() & 0o100 != 0,
        })
        .collect()
}

/// Reads a file of a bundle, without the lines that hold the time of the export.
fn read_without_export_time(path: &Path) -> String {
    fs::read_to_string(path)
        .unwrap()
        .split_inclusive('\n')
        .filter(|line| !line.contains("\"exportedAt\":"))
        .collect()
}
