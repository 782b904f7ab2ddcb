//! The role that each path requires, and the class of its calls.

use dsh_eval_transport::{
    guard::{self, RequestClass, RequestPolicy, is_same_token},
    token::Role,
};

use super::{
    call_class::CallClass,
    methods::{self, AGENT_PATH_PREFIX},
    paths::{self, Download, FormAction},
};

const AGENT_PATH_PREFIXES: [&str; 3] =
    [AGENT_PATH_PREFIX, "/grpc.reflection.", paths::METRICS_PATH];

/// The service's policy for the middleware stack.
pub struct Policy {
    pub agent_token: String,
    pub operator_token: String,
}

impl RequestPolicy for Policy {
    /// The default is the operator's role, so that a new route is closed to agents.
    fn get_required_role(&self, path: &str) -> Option<Role> {
        if guard::is_health_path(path) || paths::is_lab_path(path) {
            return None;
        }
        if AGENT_PATH_PREFIXES
            .iter()
            .any(|prefix| path.starts_with(prefix))
        {
            return Some(Role::Agent);
        }
        Some(Role::Operator)
    }

    fn authenticate_token(&self, token: &str) -> Option<Role> {
        if is_same_token(token, &self.operator_token) {
            return Some(Role::Operator);
        }
        is_same_token(token, &self.agent_token).then_some(Role::Agent)
    }

    fn classify_path(&self, path: &str) -> RequestClass {
        get_call_class(path).to_request_class()
    }
}

/// Returns the class of the calls to `path`.
pub fn get_call_class(path: &str) -> CallClass {
    if let Some(method) = methods::find_method(path) {
        return method.class;
    }
    if let Some(experiment_path) = paths::parse_experiment_path(path) {
        return classify_resource(experiment_path.resource);
    }
    match path {
        paths::COMMAND_PATH => CallClass::Control,
        paths::EXPERIMENT_LIST_PATH => CallClass::Read,
        paths::NEW_EXPERIMENT_PATH => CallClass::Operation,
        // Health, reflection, metrics, sign-in, assets and unknown paths.
        _ => CallClass::NonBlocking,
    }
}

fn classify_resource(resource: &str) -> CallClass {
    if resource.parse::<Download>().is_ok() {
        return CallClass::Transfer;
    }
    match resource.parse() {
        Ok(FormAction::Cancel) => CallClass::Control,
        Ok(_) => CallClass::Operation,
        Err(_) => CallClass::Read,
    }
}

#[cfg(test)]
mod tests {
    use super::{CallClass::*, get_call_class};

    #[test]
    fn paths_are_classified_by_the_work_that_they_do() {
        for (path, expected) in [
            ("/dsheval.v1.DshEval/ListCells", Read),
            ("/dsheval.v1.Lab/CancelRun", Control),
            ("/grpc.health.v1.Health/Watch", NonBlocking),
            ("/metrics", NonBlocking),
            ("/command", Control),
            ("/", Read),
            ("/lab/new", Operation),
            ("/lab/sign-in", NonBlocking),
            ("/lab/experiments/cancel", Read),
            ("/lab/experiments/e/results", Read),
            ("/lab/experiments/e/approve", Operation),
            ("/lab/experiments/e/bundle.tar", Transfer),
            ("/lab/experiments/e/cancel", Control),
        ] {
            assert_eq!(get_call_class(path), expected, "{path}");
        }
    }
}
