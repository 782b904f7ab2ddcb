//! The output of commands and tools on homes of stored format 1.

use super::{
    archives::{BASIC_HOME, FEATURE_HOME, start_from_archives},
    transcript::assert_transcript_matches,
};

#[test]
fn text_output_on_basic_home_is_unchanged() {
    assert_transcript_matches(&start_from_archives(&[BASIC_HOME]), "basic-text.txt");
}

#[test]
fn json_output_on_basic_home_is_unchanged() {
    assert_transcript_matches(&start_from_archives(&[BASIC_HOME]), "basic-json.txt");
}

#[test]
fn tool_results_on_basic_home_are_unchanged() {
    assert_transcript_matches(&start_from_archives(&[BASIC_HOME]), "basic-tools.txt");
}

#[test]
fn output_on_feature_home_is_unchanged() {
    assert_transcript_matches(&start_from_archives(&[FEATURE_HOME]), "features.txt");
}

#[test]
fn stored_hashes_match_recomputed_hashes() {
    assert_transcript_matches(&start_from_archives(&[FEATURE_HOME]), "hashes.txt");
}

/// The stored runs are confined, and confinement needs Linux.
#[test]
#[cfg(target_os = "linux")]
fn stored_runs_can_be_resumed_rescored_and_pruned() {
    assert_transcript_matches(&start_from_archives(&[FEATURE_HOME]), "updates.txt");
}
