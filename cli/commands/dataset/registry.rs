//! `dsh-eval dataset add`, `list` and `update`

use std::path;

use anyhow::Result;
use dsh_eval_core::dataset::url::is_url;
use dsh_eval_proto::v1::{
    AddDatasetRequest, AddDatasetResponse, ListDatasetsRequest, Registration, UpdateDatasetRequest,
};

use crate::{client::Session, terminal::TextTable};

/// The arguments of `dsh-eval dataset add`.
#[derive(clap::Args)]
pub struct AddOptions {
    /// The id by which plans refer to the repository
    pub id: String,
    /// A path, or a git URL to mirror
    #[arg(value_name = "REPO")]
    pub repository: String,
    /// The branch whose tip is the latest version [default: main]
    #[arg(long)]
    pub branch: Option<String>,
}

/// Registers a repository, and prints its sets.
pub async fn add_dataset(session: &Session, options: AddOptions) -> Result<()> {
    let response = register_repository(session, options).await?;
    session.output.print_message(&response, |response| {
        format_registrations(response.registration.as_slice())
    });
    Ok(())
}

/// Prints the sets of all registrations.
pub async fn list_datasets(session: &Session) -> Result<()> {
    let listing = session.call_method(ListDatasetsRequest {}).await?;
    session.output.print_message(&listing, |listing| {
        format_registrations(&listing.registrations)
    });
    Ok(())
}

/// Updates the mirror of the registration `id`, and prints its sets.
pub async fn update_dataset(session: &Session, id: String) -> Result<()> {
    let response = session.call_method(UpdateDatasetRequest { id }).await?;
    session.output.print_message(&response, |response| {
        format_registrations(response.registration.as_slice())
    });
    Ok(())
}

/// Registers a repository. A relative path starts at this process's working directory.
pub async fn register_repository(
    session: &Session,
    options: AddOptions,
) -> Result<AddDatasetResponse> {
    let repository = if is_url(&options.repository) {
        options.repository
    } else {
        path::absolute(options.repository)?
            .to_string_lossy()
            .into_owned()
    };
    let request = AddDatasetRequest {
        id: options.id,
        repository,
        branch: options.branch.unwrap_or_default(),
    };
    session.call_method(request).await
}

/// Fetches the ids of all registrations.
pub async fn fetch_registration_ids(session: &Session) -> Result<Vec<String>> {
    let listing = session.call_method(ListDatasetsRequest {}).await?;
    let registrations = listing.registrations.into_iter();
    Ok(registrations.map(|registration| registration.id).collect())
}

fn format_registrations(registrations: &[Registration]) -> String {
    if registrations.is_empty() {
        return "No dataset is registered. Add one with `dsh-eval dataset add ID REPO`.".into();
    }

    let mut table = TextTable::new(&["DATASET", "TASKS", "STAGES", "LATEST", "SOURCE"]);
    let mut errors = String::new();
    for registration in registrations {
        let version = format!("{} {:.7}", registration.branch, registration.commit());
        for set in &registration.sets {
            table.add_row(&[
                &set.id,
                &set.items.to_string(),
                &set.stages.join(", "),
                &version,
                &registration.source,
            ]);
        }
        for error in &registration.problems {
            errors += &format!("{}: {error}\n", registration.id);
        }
    }
    table.into_text() + &errors
}
