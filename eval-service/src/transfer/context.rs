//! The dependencies of an import or an export.

use crate::{
    dataset::catalog::Catalog,
    store::{Store, home::Home},
};

/// The parts of the service that an import or an export uses.
#[derive(Clone, Copy)]
pub struct TransferContext<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub catalog: &'a Catalog,
}
