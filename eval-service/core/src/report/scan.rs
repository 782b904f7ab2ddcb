//! One pass over a run's scored cells, for everything that the counts alone cannot give.

use super::{
    agreement::Agreement, criteria::Criteria, scored_cell::TaskCells, spend::Spend,
    validity::Validity,
};
use crate::model::{attempt::RetryCategory, run::RunMeta};

pub struct CellScan<'a> {
    pub validity: Validity<'a>,
    pub criteria: Criteria,
    pub agreement: Agreement,
    pub spend: Spend,
    /// How many cells a person had run again.
    pub retried_count: usize,
}

impl<'a> CellScan<'a> {
    pub fn new(meta: &'a RunMeta) -> Self {
        Self {
            validity: Validity::new(meta),
            criteria: Criteria::default(),
            agreement: Agreement::default(),
            spend: Spend::default(),
            retried_count: 0,
        }
    }

    pub fn add_task(&mut self, task: &TaskCells) {
        self.validity.add_task(task);
        self.criteria.add_task(task);
        self.agreement.add_task(task);
        self.spend.add_task(task);
        let retries = task
            .cells
            .iter()
            .flatten()
            .filter_map(|cell| cell.attempt.retry.as_ref());
        self.retried_count += retries
            .filter(|retry| retry.category == RetryCategory::Operator)
            .count();
    }
}
