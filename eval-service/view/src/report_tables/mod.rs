//! The report as tables, and those tables as Markdown or CSV. Both formats escape the text that
//! users wrote.

mod contents;
mod csv_format;
mod markdown_format;
mod table;

pub use self::{
    contents::{build_cells_table, build_tables},
    csv_format::render_csv,
    markdown_format::render_markdown,
    table::{Field, Table},
};
