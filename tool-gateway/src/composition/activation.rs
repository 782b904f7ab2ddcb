//! The rules that decide which rows are active. Nothing here does I/O.

use super::{
    mounted::{LoadResult, LoadedRow, MountedRow, RowState},
    plugin::{Plugin, Services},
};
use crate::registry::{Catalog, PendingTool};

/// The services of the registry itself, which are always provided.
const REGISTRY_SERVICES: [&str; 2] = ["tools", "systemPrompt"];

/// Recomputes the state of every row, and adds or removes its effect to match.
pub fn reconcile_rows(rows: &mut [MountedRow], services: &Services) {
    let loaded_rows: Vec<&LoadedRow> = rows.iter().map(|row| row.loaded.as_ref()).collect();
    let states: Vec<RowState> = (0..loaded_rows.len())
        .map(|index| compute_state(&loaded_rows, index, services))
        .collect();

    for (row, state) in rows.iter_mut().zip(states) {
        if state != RowState::Active {
            row.effect = None;
        } else if row.effect.is_none()
            && let Some(plugin) = row.loaded.plugin()
        {
            row.effect = Some(plugin.create_contribution(services));
        }
        row.state = state;
    }
}

/// Builds the catalog of `preset` from its own rows and the root's.
pub fn build_catalog(rows: &[MountedRow], preset: &str) -> Catalog {
    let mut catalog = Catalog::new(preset);
    for row in rows.iter().filter(|row| row.loaded.is_visible_in(preset)) {
        if let Some(effect) = &row.effect {
            catalog.add_contribution(effect);
        }

        let id = row.loaded.id();
        if let RowState::Pending { detail, .. } = &row.state {
            catalog.notices.push(format!(
                "The tools of {id} are {detail}. They appear by themselves once that is over."
            ));
            for name in row.loaded.list_tool_names() {
                let detail = detail.clone();
                catalog.pending_tools.push(PendingTool { name, detail });
            }
        } else if row.loaded.get_mount_error().is_some() {
            // The error is omitted, since it may contain a local path.
            catalog.notices.push(format!(
                "Tools are missing because the row {id} is broken. \
                 A person sees why in the gateway's log or status."
            ));
        }
    }
    catalog
}

/// Whether `row` belongs to `preset` and has an error that breaks the entire preset.
pub fn breaks_preset(row: &LoadedRow, preset: &str) -> bool {
    row.preset() == Some(preset) && !row.definition.is_child && row.get_mount_error().is_some()
}

fn compute_state(rows: &[&LoadedRow], index: usize, services: &Services) -> RowState {
    let row = rows[index];
    if matches!(row.load_result, LoadResult::Disabled) {
        return RowState::Disabled;
    }
    if let Some(detail) = row.get_mount_error() {
        return RowState::Broken { detail };
    }
    if let Some(preset) = row.preset()
        && let Some(broken_row) = rows.iter().find(|other| breaks_preset(other, preset))
    {
        let detail = format!("its preset is broken by the row {}", broken_row.id());
        return RowState::Broken { detail };
    }
    if let Some(detail) = find_name_conflict(rows, index) {
        return RowState::Refused { detail };
    }

    let mut missing_services = row.list_injected_services();
    missing_services.retain(|name| !is_service_available(rows, services, name));
    let Some(first_missing) = missing_services.first() else {
        return RowState::Active;
    };

    let mut detail = format!("waiting for {}", missing_services.join(", "));
    if !has_provider(rows, first_missing) {
        detail.push_str(": no row provides it");
    } else if let Some(Err(reason)) = services.slots.get(first_missing) {
        detail.push_str(&format!(": {reason}"));
    }
    RowState::Pending {
        missing_services,
        detail,
    }
}

fn is_service_available(rows: &[&LoadedRow], services: &Services, name: &str) -> bool {
    if REGISTRY_SERVICES.contains(&name) {
        return true;
    }
    has_provider(rows, name) && matches!(services.slots.get(name), Some(Ok(_)))
}

fn has_provider(rows: &[&LoadedRow], service_name: &str) -> bool {
    rows.iter().any(|row| {
        let provided_service = row.plugin().and_then(Plugin::provided_service);
        row.preset().is_none() && provided_service == Some(service_name)
    })
}

/// Decides which of two rows owns a tool name: the lesser one. Fields are compared in order, and
/// `false` is less than `true`.
#[derive(PartialEq, PartialOrd)]
struct Precedence {
    is_child: bool,
    is_script: bool,
    is_in_preset: bool,
    index: usize,
}

fn get_precedence(rows: &[&LoadedRow], index: usize) -> Precedence {
    let row = rows[index];
    Precedence {
        is_child: row.definition.is_child,
        is_script: !is_built_in(row),
        is_in_preset: row.preset().is_some(),
        index,
    }
}

fn is_built_in(row: &LoadedRow) -> bool {
    row.plugin().is_some_and(Plugin::is_built_in)
}

/// Describes a tool name of the row at `index` that a row of higher precedence owns. A row owns
/// its names even while it is pending.
fn find_name_conflict(rows: &[&LoadedRow], index: usize) -> Option<String> {
    let row = rows[index];
    let precedence = get_precedence(rows, index);
    let tool_names = row.list_tool_names();

    for (other_index, other) in rows.iter().enumerate() {
        let has_precedence = get_precedence(rows, other_index) < precedence;
        let shares_catalog = row
            .preset()
            .is_none_or(|preset| other.is_visible_in(preset));
        // A built-in plugin may be in several rows. The catalog lists its tools once.
        let is_same_built_in =
            is_built_in(row) && other.definition.row.name == row.definition.row.name;
        if !has_precedence || !shares_catalog || is_same_built_in {
            continue;
        }

        for name in other.list_tool_names() {
            if tool_names.contains(&name) {
                return Some(format!("the tool {name} belongs to the row {}", other.id()));
            }
        }
    }
    None
}
