//! The page sizes with which commands fetch long lists.

/// The number of rows that each call fetches, which is the most that the service allows.
pub const PAGE_SIZE: i32 = dsh_eval_view::page::MAX_ROWS as i32;

/// The `--limit` flag. The default is no limit.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct RowLimit {
    /// Show at most this many rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl RowLimit {
    /// Returns the size of the next page, or `None` if `fetched_count` has reached the limit.
    pub fn get_next_page_size(self, fetched_count: usize) -> Option<i32> {
        let Some(limit) = self.limit else {
            return Some(PAGE_SIZE);
        };
        match (limit as usize).saturating_sub(fetched_count) {
            0 => None,
            remaining_count => Some(remaining_count.min(PAGE_SIZE as usize) as i32),
        }
    }
}
