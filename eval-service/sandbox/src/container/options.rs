//! What an operator allows of containers, and a plan's unit under those rules.

use std::num::NonZeroU16;

use dsh_eval_core::{
    contract::valid_plan::UnitRequest,
    error::{Error, Result},
    model::unit::{DEFAULT_HOME, EgressCheck, Unit},
    reason::Reason,
    text::{format_list, quote_text},
};

const DEFAULT_EGRESS_TIMEOUT_MILLIS: f64 = 30_000.0;
const MAX_EGRESS_TIMEOUT_MILLIS: f64 = 3_600_000.0;
/// A unit's lifetime beyond twice its subject's budget. It covers setup, copying, and waiting for
/// an exclusive stage.
const EXTRA_SECONDS: u64 = 2 * 3600;
const RETAINED_EXTRA_SECONDS: u64 = 24 * 3600;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum EngineKind {
    /// Nowhere: such plans are refused
    Local,
    /// On the engine that DOCKER_HOST names
    Docker,
    /// In pods of the cluster that this runs in, or that KUBECONFIG names
    Kubernetes,
}

#[derive(Clone, clap::Args)]
#[group(id = "containers")]
#[command(next_help_heading = "Containers")]
pub struct Options {
    /// Where the cells of a plan with a unit run
    #[arg(long, env = "DSH_EVAL_EXECUTOR", default_value = "local")]
    pub executor: EngineKind,
    /// An image that a plan may name
    #[arg(
        long,
        value_name = "IMAGE",
        env = "DSH_EVAL_ALLOW_IMAGE",
        value_delimiter = ','
    )]
    pub allow_image: Vec<String>,
    /// A network that a plan may name, besides none
    #[arg(
        long,
        value_name = "NAME",
        env = "DSH_EVAL_ALLOW_NETWORK",
        value_delimiter = ','
    )]
    allow_network: Vec<String>,
    /// A user that a plan may name
    #[arg(
        long,
        value_name = "USER",
        env = "DSH_EVAL_ALLOW_USER",
        value_delimiter = ','
    )]
    allow_user: Vec<String>,
    /// An egress check that a plan may name, with one space between its words
    #[arg(long, value_name = "COMMAND", env = "DSH_EVAL_ALLOW_EGRESS_CHECK")]
    allow_egress_check: Vec<String>,
    /// How many containers there may be at once. Further cells wait
    #[arg(
        long,
        value_name = "N",
        env = "DSH_EVAL_MAX_UNITS",
        default_value = "16"
    )]
    pub max_units: NonZeroU16,
    /// A container's processors, unless its plan says otherwise
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_cpus_argument)]
    unit_cpus: f64,
    /// A container's memory, unless its plan says otherwise
    #[arg(long, value_name = "SIZE", default_value = "2g", value_parser = parse_size_argument)]
    unit_memory: u64,
    /// The namespace of the pods [default: the service's own, or that of the context]
    #[arg(long, value_name = "NAME", env = "DSH_EVAL_NAMESPACE")]
    pub namespace: Option<String>,
    /// How long a pod may wait to be scheduled and started
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub pod_start_timeout: u64,
}

impl Options {
    /// An image with the defaults. Its digest is not known yet.
    pub fn create_default_unit(&self, image: &str) -> Unit {
        Unit {
            image: image.into(),
            digest: String::new(),
            network: None,
            user: None,
            cpus: self.unit_cpus,
            memory_bytes: self.unit_memory,
            egress_check: None,
            home: DEFAULT_HOME.into(),
            lifetime_seconds: EXTRA_SECONDS,
            is_retained: false,
        }
    }

    /// Refuses what the operator has not allowed, so that a draft gains nothing by requesting it.
    pub fn admit_unit(
        &self,
        request: &UnitRequest,
        active_minutes: f64,
        is_retained: bool,
    ) -> Result<Unit> {
        self.require_allowed(request)?;

        let cpus = parse_resource(request.cpus.as_deref(), "cpus", parse_cpus)?;
        let memory_bytes = parse_resource(request.memory.as_deref(), "memory", parse_size)?;
        let egress_timeout_millis = request
            .egress_timeout_millis
            .unwrap_or(DEFAULT_EGRESS_TIMEOUT_MILLIS)
            .min(MAX_EGRESS_TIMEOUT_MILLIS);
        let double_budget_seconds = (active_minutes * 120.0) as u64;
        let extra_seconds = if is_retained {
            RETAINED_EXTRA_SECONDS
        } else {
            EXTRA_SECONDS
        };
        Ok(Unit {
            network: request.network.clone(),
            user: request.user.clone(),
            cpus: cpus.unwrap_or(self.unit_cpus),
            memory_bytes: memory_bytes.unwrap_or(self.unit_memory),
            egress_check: request.egress_command.clone().map(|argv| EgressCheck {
                argv,
                timeout_millis: egress_timeout_millis as u64,
            }),
            lifetime_seconds: double_budget_seconds.saturating_add(extra_seconds),
            is_retained,
            ..self.create_default_unit(&request.image)
        })
    }

    fn require_allowed(&self, request: &UnitRequest) -> Result<()> {
        let network = request.network.as_deref().filter(|name| *name != "none");
        if network.is_some_and(|name| name == "host" || name.contains(':')) {
            let message = "a unit never shares the network of the host or of another container";
            return Err(create_refusal(message.into()));
        }

        let egress_check = request.egress_command.as_ref().map(|argv| argv.join(" "));
        for (setting, requested, allowed) in [
            ("image", Some(request.image.as_str()), &self.allow_image),
            ("network", network, &self.allow_network),
            ("user", request.user.as_deref(), &self.allow_user),
            (
                "egress check",
                egress_check.as_deref(),
                &self.allow_egress_check,
            ),
        ] {
            if let Some(requested) = requested
                && !allowed.iter().any(|value| value == requested)
            {
                return Err(create_refusal(format!(
                    "the {setting} {} is not allowed (allowed: {}). An operator adds it with \
                     `eval-service --allow-{}`",
                    quote_text(requested),
                    format_list(allowed),
                    setting.replace(' ', "-")
                )));
            }
        }
        Ok(())
    }
}

fn create_refusal(message: String) -> Error {
    Error::failed_precondition(Reason::UnitNotAllowed, message)
}

fn parse_resource<T>(
    text: Option<&str>,
    key: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(text) = text else { return Ok(None) };
    let unusable = || {
        create_refusal(format!(
            "unit.resources.{key} is {}; write cpus like 1.5, and memory like 512m or 4g",
            quote_text(text)
        ))
    };
    parse(text).map(Some).ok_or_else(unusable)
}

fn parse_cpus(text: &str) -> Option<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|count| (0.01..=4096.0).contains(count))
}

/// As Docker reads it: in powers of 1024, and no less than a container needs in order to start.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let text = text.trim_end_matches(['b', 'i']);
    let power = ['k', 'm', 'g', 't']
        .iter()
        .position(|unit| text.ends_with(*unit))
        .map_or(0, |index| index + 1);
    let number: f64 = text[..text.len() - power.min(1)].trim().parse().ok()?;
    Some((number * 1024f64.powi(power as i32)) as u64)
        .filter(|bytes| (6 << 20..1 << 50).contains(bytes))
}

fn parse_cpus_argument(text: &str) -> Result<f64, &'static str> {
    parse_cpus(text).ok_or("it must be a number from 0.01")
}

fn parse_size_argument(text: &str) -> Result<u64, &'static str> {
    parse_size(text).ok_or("it must be a size such as 512m")
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_parsed_as_docker_parses_them() {
        let sizes = [
            "512m", "1.5G", "2Gi", "64 MB", "8388608", "4", "-1g", "g", "",
        ]
        .map(super::parse_size);
        assert_eq!(
            sizes,
            [
                Some(512 << 20),
                Some(3 << 29),
                Some(2 << 30),
                Some(64 << 20),
                Some(8 << 20),
                None,
                None,
                None,
                None
            ]
        );
    }
}
