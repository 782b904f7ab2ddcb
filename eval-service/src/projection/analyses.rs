//! The analyses that agents have written about an experiment.

use dsh_eval_core::{
    error::{Error, Result},
    model::experiment::Experiment,
    reason::Reason,
    text::quote_text,
};

use crate::store::Db;

const MAX_ANALYSES: usize = 50;

/// Returns the names of an experiment's analyses, newest first.
pub fn list_analysis_names(db: &Db, experiment: &Experiment) -> Result<Vec<String>> {
    let mut names = db.list_analysis_names(experiment.key)?;
    names.truncate(MAX_ANALYSES);
    Ok(names)
}

/// Returns the full text of the analysis `name`.
pub fn read_analysis(db: &Db, experiment: &Experiment, name: &str) -> Result<String> {
    let Some(content) = db.find_analysis(experiment.key, name)? else {
        let message = format!("there is no analysis {}", quote_text(name));
        return Err(Error::not_found(Reason::FileNotFound, message));
    };
    Ok(String::from_utf8_lossy_owned(content))
}
