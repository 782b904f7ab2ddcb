//! Pagination. Without a `limit`, a page holds as many rows as fit in a tool result.

use std::str::FromStr;

use dsh_eval_core::{
    error::{Error, Result},
    reason::Reason,
    text::quote_text,
};
use dsh_eval_proto::json::count_json_bytes;
use prost::{Message, Name};

/// The largest `limit` that a request may set.
pub const MAX_ROWS: usize = 1000;

/// The maximum JSON size of a response without a `limit`. It is below the 24 KB limit of a tool
/// result, because the result's text can be slightly longer than its JSON.
pub const BUDGET_BYTES: usize = 22_000;

/// The size to aim for when a response is over budget. The 5% margin makes another retry unlikely.
const TARGET_BYTES: usize = BUDGET_BYTES - BUDGET_BYTES / 20;

const DEFAULT_ROWS: usize = 50;

/// The limits on the size of one page.
#[derive(Clone, Copy)]
pub struct PageLimit {
    max_rows: usize,
    /// Whether the response must also fit in [`BUDGET_BYTES`].
    has_byte_budget: bool,
}

impl PageLimit {
    /// The largest page that a request can ask for.
    pub const MAX: Self = Self {
        max_rows: MAX_ROWS,
        has_byte_budget: false,
    };

    /// Validates a request's `limit`.
    pub fn new(limit: Option<i32>) -> Result<Self> {
        let Some(limit) = limit else {
            return Ok(Self {
                max_rows: DEFAULT_ROWS,
                has_byte_budget: true,
            });
        };

        if !(1..=MAX_ROWS as i32).contains(&limit) {
            return Err(Error::invalid_argument(
                Reason::LimitInvalid,
                format!("`limit` is {limit}, and must be 1 to {MAX_ROWS}"),
            ));
        }
        Ok(Self {
            max_rows: limit as usize,
            has_byte_budget: false,
        })
    }

    /// Returns the number of rows to fetch. The extra row shows whether there is a next page.
    pub fn get_fetch_count(self) -> usize {
        self.max_rows + 1
    }

    /// Builds a response from as many of the first `rows` as the limits allow.
    ///
    /// `get_cursor` returns the cursor that continues after a row. `build_message` receives the
    /// page's rows and, if more rows follow, the cursor of the next page.
    pub fn build_response<R, M: Message + Name>(
        self,
        rows: &[R],
        get_cursor: impl Fn(&R) -> String,
        build_message: impl Fn(&[R], Option<String>) -> M,
    ) -> M {
        let mut row_count = rows.len().min(self.max_rows);
        loop {
            let next_cursor = if row_count < rows.len() {
                Some(get_cursor(&rows[row_count - 1]))
            } else {
                None
            };
            let response = build_message(&rows[..row_count], next_cursor);
            if !self.has_byte_budget || row_count <= 1 {
                return response;
            }

            let byte_count = count_json_bytes(&response);
            if byte_count <= BUDGET_BYTES {
                return response;
            }
            row_count = (row_count * TARGET_BYTES / byte_count).clamp(1, row_count - 1);
        }
    }
}

/// Parses a numeric cursor. An empty cursor means the start of the list.
pub fn parse_cursor<T: FromStr + Default>(cursor: &str) -> Result<T> {
    if cursor.is_empty() {
        return Ok(T::default());
    }
    cursor.parse().map_err(|_| build_cursor_error(cursor))
}

/// Builds the error for a `cursor` that the list did not issue.
pub fn build_cursor_error(cursor: &str) -> Error {
    Error::invalid_argument(
        Reason::CursorInvalid,
        format!(
            "`cursor` {} is not a nextCursor of this list: leave it out to start again",
            quote_text(cursor)
        ),
    )
}
