//! `dsh-eval export` and `import`

mod export;
mod import;
mod packer;
mod source;

pub use self::{
    export::{ExportOptions, export_run},
    import::{ImportOptions, import_data},
};
