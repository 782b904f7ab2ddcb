//! Validates a draft's arguments, as far as that is possible without the dataset. No I/O.

use dsh_eval_core::{
    contract::{ids::is_id, plan::find_duplicates},
    error::{Error, Result},
    limits::{MAX_CONDITIONS, MAX_ID_BYTES, MAX_PROSE_BYTES},
    model::experiment::require_name,
    reason::Reason,
    text::{format_list, quote_text, trim_non_blank},
};

use super::requests::DraftRequest;

/// A draft's arguments after validation. Names are trimmed, and blank entries are removed.
pub struct DraftArguments<'a> {
    pub request: &'a DraftRequest,
    pub name: &'a str,
    pub registry: &'a str,
    pub set: &'a str,
    /// Empty means all items.
    pub items: Vec<&'a str>,
    /// Empty means all stages.
    pub stages: Vec<&'a str>,
    /// The subjects that `conditions` names. New conditions are added to these.
    pub subjects: Vec<&'a str>,
    pub judges: Vec<&'a str>,
    pub egress_command: Vec<&'a str>,
}

impl<'a> DraftArguments<'a> {
    /// Validates `request`, and refuses at the first error.
    pub fn from_request(request: &'a DraftRequest) -> Result<Self> {
        require_condition_sources(request)?;
        let dataset = request.dataset.trim().split_once('/');
        let Some((registry, set)) = dataset.filter(|(registry, set)| is_id(registry) && is_id(set))
        else {
            let message = format!(
                "`dataset` is {}; it must be \"<registration>/<set>\", as eval_conditions \
                 lists them",
                quote_text(&request.dataset)
            );
            return Err(Error::invalid_argument(Reason::DatasetForm, message));
        };

        let egress_command = request.egress_command.iter().map(String::as_str);
        let arguments = Self {
            request,
            name: require_name(&request.name)?,
            registry,
            set,
            items: trim_names(&request.items),
            stages: trim_names(&request.stages),
            subjects: trim_names(&request.conditions),
            judges: trim_names(&request.judge_conditions),
            egress_command: egress_command
                .filter(|argument| !argument.is_empty())
                .collect(),
        };
        arguments.check_matrix()?;
        arguments.check_dependencies()?;
        arguments.check_exports()?;
        arguments.check_limits()?;
        Ok(arguments)
    }

    /// The ids of all conditions that the draft names, including the sources of new conditions.
    pub fn list_referenced_conditions(&self) -> impl Iterator<Item = &'a str> {
        let sources = self
            .request
            .new_conditions
            .iter()
            .map(|edits| edits.from.trim());
        self.subjects
            .iter()
            .chain(&self.judges)
            .copied()
            .chain(sources)
    }

    fn check_matrix(&self) -> Result<()> {
        let request = self.request;
        check_selection("items", &request.items, &self.items, Reason::ItemsEmpty)?;
        check_selection("stages", &request.stages, &self.stages, Reason::StagesEmpty)?;
        if let Some(reps) = request.reps
            && reps < 1
        {
            let message = format!("`reps` is {reps}, and must be at least 1");
            return Err(Error::invalid_argument(Reason::RepsInvalid, message));
        }
        Ok(())
    }

    /// Refuses an argument that has no effect without another. If it were ignored, a plan that is
    /// meant for a container could run without one.
    fn check_dependencies(&self) -> Result<()> {
        let request = self.request;
        let has_image = request
            .unit_image
            .as_deref()
            .and_then(trim_non_blank)
            .is_some();
        let has_egress_command = !self.egress_command.is_empty();
        let message = if request.unit_image.is_some() && !has_image {
            "`unit_image` is blank: name an image, or leave it out to run without a container"
        } else if trim_non_blank(&request.unit_network).is_some() && !has_image {
            "`unit_network` needs `unit_image`"
        } else if trim_non_blank(&request.unit_user).is_some() && !has_image {
            "`unit_user` needs `unit_image`"
        } else if has_egress_command && !has_image {
            "`egress_command` needs `unit_image`"
        } else if request.egress_timeout_ms.is_some() && !has_egress_command {
            "`egress_timeout_ms` needs `egress_command` and `unit_image`"
        } else if request.judge_samples.is_some() && self.judges.is_empty() {
            "`judge_samples` needs `judge_conditions`"
        } else {
            return Ok(());
        };
        Err(Error::invalid_argument(Reason::ArgumentOrphaned, message))
    }

    fn check_exports(&self) -> Result<()> {
        if let Some(exports) = trim_non_blank(&self.request.exports)
            && (exports.len() > MAX_ID_BYTES || !exports.split('/').all(is_id))
        {
            let message = format!(
                "`exports` is {}; it can only name a directory inside the experiment's exports, \
                 such as \"first-try\"",
                quote_text(exports)
            );
            return Err(Error::invalid_argument(Reason::ExportsInvalid, message));
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<()> {
        let request = self.request;
        let texts = [
            ("question", &request.question, MAX_PROSE_BYTES),
            ("expectation", &request.expectation, MAX_PROSE_BYTES),
            ("answered_when", &request.answered_when, MAX_PROSE_BYTES),
            ("notes", &request.notes, MAX_PROSE_BYTES),
            ("request_id", &request.request_id, 2 * MAX_ID_BYTES),
            ("commit", &request.commit, 2 * MAX_ID_BYTES),
        ];
        for (argument, text, max_bytes) in texts {
            if text.len() > max_bytes {
                let message = format!("`{argument}` is longer than the limit of {max_bytes} bytes");
                return Err(Error::over_limit(message));
            }
        }

        let named_count = self.subjects.len() + self.judges.len();
        if named_count > MAX_CONDITIONS || request.new_conditions.len() > MAX_CONDITIONS {
            let message = format!("a plan may have at most {MAX_CONDITIONS} conditions and judges");
            return Err(Error::over_limit(message));
        }

        let durations = [request.active_minutes, request.egress_timeout_ms];
        if !durations.into_iter().flatten().all(f64::is_finite) {
            let message = "`active_minutes` and `egress_timeout_ms` must be finite numbers";
            return Err(Error::invalid_argument(Reason::BudgetInvalid, message));
        }
        Ok(())
    }
}

fn trim_names(names: &[String]) -> Vec<&str> {
    names
        .iter()
        .filter_map(|name| trim_non_blank(name))
        .collect()
}

fn require_condition_sources(request: &DraftRequest) -> Result<()> {
    for (index, edits) in request.new_conditions.iter().enumerate() {
        if trim_non_blank(&edits.id).is_none() || trim_non_blank(&edits.from).is_none() {
            let message = format!(
                "new_conditions[{index}] needs both `id` and `from`: a new condition is a copy of \
                 one that eval_conditions lists"
            );
            return Err(Error::invalid_argument(
                Reason::ConditionSourceRequired,
                message,
            ));
        }
    }
    Ok(())
}

/// Refuses a list `argument` that has a duplicate, or only blank entries.
fn check_selection(
    argument: &str,
    supplied: &[String],
    trimmed: &[&str],
    empty_reason: Reason,
) -> Result<()> {
    if !supplied.is_empty() && trimmed.is_empty() {
        let message = format!("`{argument}` holds only blanks: name some, or leave it out for all");
        return Err(Error::invalid_argument(empty_reason, message));
    }
    let repeated = find_duplicates(trimmed);
    if !repeated.is_empty() {
        let repeated = format_list(repeated);
        let message =
            format!("`{argument}` repeats {repeated}: name each once, and use `reps` to repeat");
        return Err(Error::invalid_argument(Reason::DuplicateEntry, message));
    }
    Ok(())
}
