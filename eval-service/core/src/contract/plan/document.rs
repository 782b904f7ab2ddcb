//! Reading the fields of a plan that may have errors.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    contract::{schema::as_integer, verdict::VerdictSource},
    text::trim_non_blank,
};

pub const SCHEMA_NAME: &str = "dataseek.plan/1";

/// A plan as it was written. A plan with errors is stored and shown too, so every accessor
/// tolerates a wrong or absent value. A run uses a `ValidPlan`.
#[derive(Clone, Debug)]
pub struct PlanDocument(pub Value);

/// The container that a plan asks for, as listings show it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitSummary {
    pub image: String,
    pub network: Option<String>,
    pub user: Option<String>,
}

impl PlanDocument {
    /// The trimmed text at a JSON pointer, unless it is blank.
    pub fn get_text(&self, pointer: &str) -> Option<&str> {
        self.get_value(pointer).as_str().and_then(trim_non_blank)
    }

    pub fn items(&self) -> Vec<&str> {
        self.iter_texts("/dataset/items").collect()
    }

    /// It takes constant time, unlike [`Self::items`].
    pub fn item_count(&self) -> usize {
        self.get_value("/dataset/items")
            .as_array()
            .map_or(0, Vec::len)
    }

    pub fn first_items(&self, count: usize) -> Vec<&str> {
        self.iter_texts("/dataset/items").take(count).collect()
    }

    pub fn subjects(&self) -> Vec<&str> {
        self.iter_texts("/conditions").collect()
    }

    pub fn judges(&self) -> Vec<&str> {
        self.iter_texts("/judge/conditions").collect()
    }

    pub fn judge_samples(&self) -> Option<i64> {
        self.get_integer("/judge/samples")
    }

    pub fn stages(&self) -> Vec<&str> {
        self.iter_texts("/stages").collect()
    }

    pub fn expected_sources(&self) -> Vec<VerdictSource> {
        self.iter_texts("/expectedNs")
            .filter_map(VerdictSource::from_namespace)
            .collect()
    }

    pub fn reps(&self) -> Option<i64> {
        self.get_integer("/reps")
    }

    pub fn seed(&self) -> Option<i64> {
        self.get_integer("/order/seed")
    }

    pub fn interleave(&self) -> Option<bool> {
        self.get_value("/order/interleave").as_bool()
    }

    pub fn active_minutes(&self) -> Option<f64> {
        self.get_value("/budget/activeMinutes").as_f64()
    }

    pub fn turns(&self) -> Option<i64> {
        self.get_integer("/budget/turns")
    }

    pub fn retries(&self) -> Option<i64> {
        self.get_integer("/retry/infrastructure")
    }

    pub fn unit(&self) -> Option<UnitSummary> {
        let get_owned_text = |pointer| self.get_text(pointer).map(str::to_owned);
        Some(UnitSummary {
            image: get_owned_text("/unit/image")?,
            network: get_owned_text("/unit/network"),
            user: get_owned_text("/unit/user"),
        })
    }

    pub fn count_cells(&self) -> u64 {
        let rep_count = self.reps().unwrap_or(0).max(0) as u64;
        let cells_per_rep = (self.item_count() * self.subjects().len()) as u64;
        cells_per_rep.saturating_mul(rep_count)
    }

    /// The value at a JSON pointer, or null.
    pub(super) fn get_value(&self, pointer: &str) -> &Value {
        self.0.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub(super) fn get_integer(&self, pointer: &str) -> Option<i64> {
        as_integer(self.get_value(pointer))
    }

    /// The strings of the list at a JSON pointer.
    pub(super) fn iter_texts(&self, pointer: &str) -> impl Iterator<Item = &str> {
        let elements = self.get_value(pointer).as_array().into_iter().flatten();
        elements.filter_map(Value::as_str)
    }
}
