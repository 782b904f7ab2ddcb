//! The positional arguments that select a cell.

use dsh_eval_proto::v1::CellRef;

use crate::commands::arguments::RunArgument;

/// A run and one of its cells.
#[derive(clap::Args)]
pub struct CellSelector {
    #[command(flatten)]
    target: RunArgument,
    /// A cell id, or a handle such as "task × condition × #1"
    cell: String,
}

impl From<CellSelector> for CellRef {
    fn from(selector: CellSelector) -> Self {
        Self {
            run: selector.target.run,
            cell: selector.cell,
        }
    }
}
