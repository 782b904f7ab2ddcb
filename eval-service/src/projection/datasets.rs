//! The registered repositories and their datasets.

use dsh_eval_core::{error::Result, model::registration::Registration};
use dsh_eval_proto::v1 as proto;

use crate::{dataset::catalog::Catalog, store::Db};

/// Returns every registration with its datasets.
pub fn list_registrations(catalog: &Catalog, db: &Db) -> Result<Vec<proto::Registration>> {
    let registrations = db.list_registrations()?;
    Ok(registrations
        .iter()
        .map(|registration| describe_registration(catalog, registration))
        .collect())
}

/// Returns a registration with the datasets at the tip of its branch, or why they are unreadable.
pub fn describe_registration(
    catalog: &Catalog,
    registration: &Registration,
) -> proto::Registration {
    let mut message = proto::Registration {
        id: registration.id.clone(),
        source: registration.format_source(),
        branch: registration.branch.clone(),
        ..Default::default()
    };

    match catalog.list_sets(registration) {
        Ok(listing) => {
            let sets = listing.sets.iter().map(|set| proto::library::Dataset {
                id: format!("{}/{}", registration.id, set.name),
                stages: set.stages.clone(),
                items: set.item_count as u32,
            });
            message.sets = sets.collect();
            message.problems = listing.errors.clone();
            message.commit = Some(listing.commit.to_string());
        }
        Err(error) => message.problems.push(error.to_string()),
    }
    message
}
