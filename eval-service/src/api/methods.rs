//! The table of gRPC methods, with the class of each and whether it is audited.

use self::Audit::{Recorded, Skipped};
use super::call_class::CallClass::{self, Control, Operation, Read, Transfer};

/// The path prefix of the methods that the agent token may call.
pub const AGENT_PATH_PREFIX: &str = "/dsheval.v1.DshEval/";
const LAB_PATH_PREFIX: &str = "/dsheval.v1.Lab/";
/// The method behind `/eval`.
pub const RUN_COMMAND: &str = "RunCommand";

/// The audit trail is about operators, so none of these is recorded.
const AGENT_METHODS: &[Method] = &[
    Method::new("ListConditions", Read, Skipped),
    Method::new("ValidatePlan", Read, Skipped),
    Method::new("DraftPlan", Operation, Skipped),
    Method::new("WriteAnalysis", Operation, Skipped),
    Method::new("GetRunStatus", Read, Skipped),
    Method::new("ListCells", Read, Skipped),
    Method::new("GetExperiment", Read, Skipped),
];

/// A method is recorded if it changes something, runs a program or exports data in bulk.
const LAB_METHODS: &[Method] = &[
    Method::new("AddDataset", Operation, Recorded(&["id"])),
    Method::new("ListDatasets", Read, Skipped),
    Method::new("UpdateDataset", Operation, Recorded(&["id"])),
    Method::new("CheckDataset", Transfer, Recorded(&["dataset"])),
    Method::new("AddHarness", Operation, Recorded(&["definition.name"])),
    Method::new("ListHarnesses", Read, Skipped),
    Method::new("CheckHarnesses", Operation, Recorded(&["names"])),
    Method::new("PrepareLogin", Operation, Recorded(&["harness"])),
    Method::new("AddConditions", Operation, Recorded(&["conditions.name"])),
    Method::new("CreateCondition", Operation, Recorded(&["condition.id"])),
    Method::new("ProvisionConditions", Operation, Recorded(&["ids"])),
    Method::new("AddPlan", Operation, Recorded(&[])),
    Method::new("ValidatePlanFile", Read, Skipped),
    Method::new("EditPlan", Operation, Recorded(&["experiment"])),
    Method::new("ReviewRun", Read, Skipped),
    Method::new("StartRun", Operation, Recorded(&["experiment"])),
    Method::new("WatchRun", Operation, Skipped),
    Method::new("CancelRun", Control, Recorded(&["run"])),
    Method::new("ResumeRun", Operation, Recorded(&["run"])),
    Method::new("RetryCells", Operation, Recorded(&["run", "cells"])),
    Method::new("RescoreRun", Operation, Recorded(&["run"])),
    Method::new("FinalizeRun", Operation, Recorded(&["run"])),
    Method::new("CloseRun", Operation, Recorded(&["run"])),
    Method::new("SetArchived", Operation, Recorded(&["run"])),
    Method::new("GetReport", Read, Skipped),
    Method::new("ListTickets", Read, Skipped),
    Method::new("GetTicket", Read, Skipped),
    Method::new("GradeTicket", Operation, Recorded(&["run"])),
    Method::new(RUN_COMMAND, Control, Recorded(&["line"])),
    Method::new("CreateLabLink", Operation, Recorded(&[])),
    Method::new("ExportRun", Transfer, Recorded(&["run"])),
    Method::new("ImportArchive", Transfer, Recorded(&[])),
    Method::new("ImportPlans", Operation, Recorded(&[])),
    Method::new("ListAudit", Read, Skipped),
    Method::new("BackUp", Transfer, Recorded(&[])),
    Method::new("Prune", Operation, Recorded(&[])),
    Method::new("SweepUnits", Operation, Recorded(&[])),
    // A cell's own record says who changed it.
    Method::new("GetCell", Read, Skipped),
    Method::new("ReadArtifact", Transfer, Skipped),
    Method::new("FailCell", Operation, Skipped),
    Method::new("MaterializeCell", Transfer, Skipped),
    Method::new("SubmitCell", Transfer, Skipped),
    Method::new("TransitionCell", Operation, Skipped),
    Method::new("AnnotateCell", Operation, Skipped),
    Method::new("ArchiveCell", Transfer, Skipped),
];

/// A row of the table.
pub struct Method {
    pub name: &'static str,
    pub class: CallClass,
    pub audit: Audit,
}

/// Whether the calls of a method are added to the audit trail.
#[derive(Clone, Copy)]
pub enum Audit {
    Skipped,
    /// The dotted paths of the request fields that make up the entry's subject. Other fields may
    /// contain a secret.
    Recorded(&'static [&'static str]),
}

impl Method {
    const fn new(name: &'static str, class: CallClass, audit: Audit) -> Self {
        Self { name, class, audit }
    }
}

/// Returns the method with the request path `path`.
pub fn find_method(path: &str) -> Option<&'static Method> {
    let (methods, name) = match path.strip_prefix(AGENT_PATH_PREFIX) {
        Some(name) => (AGENT_METHODS, name),
        None => (LAB_METHODS, path.strip_prefix(LAB_PATH_PREFIX)?),
    };
    methods.iter().find(|method| method.name == name)
}

#[cfg(test)]
mod tests {
    use dsh_eval_proto::v1::{dsh_eval_server, lab_server};
    use prost_reflect::{Kind, MethodDescriptor};

    use super::*;

    fn list_descriptors() -> Vec<MethodDescriptor> {
        let mut descriptors = Vec::new();
        for name in [dsh_eval_server::SERVICE_NAME, lab_server::SERVICE_NAME] {
            let service = dsh_eval_proto::DESCRIPTOR_POOL
                .get_service_by_name(name)
                .unwrap();
            descriptors.extend(service.methods());
        }
        descriptors
    }

    fn require_method(descriptor: &MethodDescriptor) -> &'static Method {
        let path = format!(
            "/{}/{}",
            descriptor.parent_service().full_name(),
            descriptor.name()
        );
        find_method(&path).unwrap_or_else(|| panic!("{path} is missing from the table"))
    }

    #[test]
    fn table_has_exactly_the_methods_of_the_descriptor() {
        let descriptors = list_descriptors();
        for descriptor in &descriptors {
            let class = require_method(descriptor).class;
            if descriptor.is_client_streaming() || descriptor.is_server_streaming() {
                assert_eq!(
                    class.to_request_class().timeout,
                    None,
                    "{}",
                    descriptor.name()
                );
            }
        }
        assert_eq!(descriptors.len(), AGENT_METHODS.len() + LAB_METHODS.len());
    }

    #[test]
    fn audit_subjects_are_string_fields_of_unary_requests() {
        for descriptor in list_descriptors() {
            let Recorded(field_paths) = require_method(&descriptor).audit else {
                continue;
            };
            for field_path in field_paths {
                assert!(!descriptor.is_client_streaming(), "{}", descriptor.name());

                let mut kind = Kind::Message(descriptor.input());
                for name in field_path.split('.') {
                    let field = kind.as_message().unwrap().get_field_by_name(name).unwrap();
                    // The audit looks the field up in the request's JSON form.
                    assert_eq!(field.json_name(), name);
                    kind = field.kind();
                }
                assert_eq!(kind, Kind::String, "{} {field_path}", descriptor.name());
            }
        }
    }
}
