//! The verdicts, records and output that the probes of one answer produce.

use dsh_eval_core::{contract::verdict::Verdict, score::Evidence};
use dsh_eval_sandbox::Exit;
use serde::Serialize;

use crate::{
    harness::{host::Host, transcript::Transcript},
    store::blobs::StagedBlob,
};

/// The results of all probes of one answer.
#[derive(Default)]
pub struct ProbeResults {
    /// Whether the probes ran in containers.
    pub is_contained: bool,
    pub records: Vec<ProbeRecord>,
    pub verdicts: Vec<Verdict>,
    /// Each non-empty stdout and stderr, with its artifact path.
    pub output: Vec<(String, StagedBlob)>,
}

/// How a probe ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum ProbeOutcome {
    /// It produced valid verdicts.
    #[serde(rename = "judged")]
    Judged,
    /// It reported that it does not apply to this answer.
    #[serde(rename = "probe-skipped")]
    Skipped,
    #[serde(rename = "probe-failed")]
    Failed,
}

/// One probe's entry in the `probes` annotation.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeRecord {
    pub probe: String,
    /// `item` or `dataset`: the verify layer that holds the probe.
    pub(super) origin: &'static str,
    exit_code: Option<i32>,
    pub outcome: ProbeOutcome,
    ok: bool,
    #[serde(rename = "verdicts")]
    verdict_count: usize,
    duration_ms: u64,
    /// Describes a failure without quoting hidden files, so that a model may read it.
    #[serde(skip)]
    pub(super) summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(rename = "reason", skip_serializing_if = "Option::is_none")]
    skip_reason: Option<String>,
    /// The fields of its verdicts that the service replaced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) overwritten: Vec<&'static str>,
    /// Why its invalid verdicts were dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) dropped: Vec<String>,
}

impl ProbeResults {
    /// Records in `evidence` whether a probe failed or was skipped.
    pub fn record_outcomes(&self, evidence: &mut Evidence) {
        let find_record = |outcome| self.records.iter().find(|record| record.outcome == outcome);
        // A model may read this text, so it omits the probe's name and output, which are hidden.
        evidence.probe_failure =
            find_record(ProbeOutcome::Failed).map(|record| format!("a probe {}", record.summary));
        evidence.probe_skipped = find_record(ProbeOutcome::Skipped).is_some();
    }

    pub(super) fn add_probe(
        &mut self,
        record: ProbeRecord,
        verdicts: Vec<Verdict>,
        transcript: Transcript,
    ) {
        for (stream, output) in [("stdout", transcript.stdout), ("stderr", transcript.stderr)] {
            if output.blob.size > 0 {
                self.output
                    .push((format!("probes/{}.{stream}", record.probe), output));
            }
        }
        self.records.push(record);
        self.verdicts.extend(verdicts);
    }
}

impl ProbeRecord {
    pub(super) fn new(
        host: &Host,
        probe: &str,
        transcript: &Transcript,
        outcome: ProbeOutcome,
        verdict_count: usize,
    ) -> Self {
        let mut record = Self {
            probe: probe.into(),
            origin: "dataset",
            exit_code: None,
            outcome,
            ok: outcome != ProbeOutcome::Failed,
            verdict_count,
            duration_ms: transcript.duration.as_millis() as u64,
            summary: String::new(),
            error: None,
            skip_reason: None,
            overwritten: Vec::new(),
            dropped: Vec::new(),
        };
        if let Exit::Code(code) = transcript.exit {
            record.exit_code = Some(code);
        }
        match outcome {
            ProbeOutcome::Judged => {}
            ProbeOutcome::Skipped => record.skip_reason = transcript.read_first_stderr_line(host),
            ProbeOutcome::Failed => record.error = Some(transcript.describe_exit(host)),
        }
        record
    }
}
