//! The cells of a plan, with their ids and their positions in the running order.

use std::collections::HashSet;

use super::running_order::compute_running_order;
use crate::contract::{ids::to_slug, valid_plan::ValidPlan};

/// A cell to be created.
pub struct PlannedCell<'a> {
    pub id: String,
    pub task: &'a str,
    pub condition: &'a str,
    pub rep: u32,
    /// Its index in the running order.
    pub position: u32,
}

/// The cells by item, then condition, then rep. `max_cells` keeps only a prefix of the running
/// order.
pub fn expand_plan(plan: &ValidPlan, max_cells: Option<u32>) -> Vec<PlannedCell<'_>> {
    let rep_count = plan.reps as usize;
    let condition_count = plan.subjects.len();
    let condition_indexes: Vec<usize> = (0..plan.count_cells() as usize)
        .map(|index| index / rep_count % condition_count)
        .collect();

    let mut order = compute_running_order(&condition_indexes, plan.seed, plan.interleave);
    if let Some(max_cells) = max_cells {
        order.truncate(max_cells as usize);
    }
    let mut positions: Vec<usize> = (0..order.len()).collect();
    positions.sort_unstable_by_key(|position| order[*position]);

    let mut used_ids = HashSet::new();
    let mut cells = Vec::with_capacity(positions.len());
    for position in positions {
        let index = order[position];
        let task = &plan.items[index / rep_count / condition_count];
        let condition = &plan.subjects[condition_indexes[index]];
        let rep = (index % rep_count + 1) as u32;
        cells.push(PlannedCell {
            id: create_unique_id(task, condition, rep, &mut used_ids),
            task,
            condition,
            rep,
            position: position as u32,
        });
    }
    cells
}

/// The first `count` ids of the running order.
pub fn list_first_ids(cells: &[PlannedCell], count: u32) -> Vec<String> {
    let mut first_cells: Vec<&PlannedCell> =
        cells.iter().filter(|cell| cell.position < count).collect();
    first_cells.sort_by_key(|cell| cell.position);
    first_cells
        .into_iter()
        .map(|cell| cell.id.clone())
        .collect()
}

/// Ids are lossy, so two cells can have the same base id. The later one gets a suffix.
fn create_unique_id(
    task: &str,
    condition: &str,
    rep: u32,
    used_ids: &mut HashSet<String>,
) -> String {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    let base_id = format!(
        "{}-{}-rep{rep}",
        to_slug(task, is_allowed),
        to_slug(condition, is_allowed)
    );

    let mut id = base_id.clone();
    let mut suffix = 1;
    while !used_ids.insert(id.clone()) {
        suffix += 1;
        id = format!("{base_id}-{suffix}");
    }
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_plan(items: &[&str], conditions: &[&str], reps: u32) -> ValidPlan {
        let to_strings = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        ValidPlan {
            items: to_strings(items),
            subjects: to_strings(conditions),
            reps,
            ..ValidPlan::default()
        }
    }

    fn format_order(items: &[&str], conditions: &[&str], seed: i64, interleave: bool) -> String {
        let plan = ValidPlan {
            seed,
            interleave,
            ..create_plan(items, conditions, 2)
        };
        let ids = list_first_ids(&expand_plan(&plan, None), u32::MAX);
        ids.join(" ").replace("-rep", "").replace('-', "")
    }

    #[test]
    fn running_order_matches_the_plan_format() {
        assert_eq!(
            format_order(&["p", "q"], &["a", "b"], 42, false),
            "pb1 qb2 pa2 pa1 qb1 qa2 pb2 qa1"
        );
        assert_eq!(
            format_order(&["p", "q"], &["a", "b"], 42 - (1 << 32), true),
            "qb1 qa1 qb2 pa2 pb2 qa2 pb1 pa1"
        );
        assert_eq!(
            format_order(&["p"], &["a", "b", "c"], 7, true),
            "pb1 pa2 pc1 pa1 pc2 pb2"
        );
    }

    #[test]
    fn colliding_cell_ids_get_a_suffix() {
        let plan = create_plan(&["a-b", "A"], &["c", "b-c"], 1);
        let ids: Vec<String> = expand_plan(&plan, None)
            .into_iter()
            .map(|cell| cell.id)
            .collect();
        assert_eq!(
            ids,
            ["a-b-c-rep1", "a-b-b-c-rep1", "a-c-rep1", "a-b-c-rep1-2"]
        );
    }
}
