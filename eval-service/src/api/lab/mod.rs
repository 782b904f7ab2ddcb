//! The pages on which a person approves, watches, grades and reads an experiment. They use the
//! same projections and operations as the tools.

mod actions;
mod assets;
mod display;
mod errors;
mod fields;
mod markdown;
mod page;
mod pages;
mod plot;
mod routes;
mod sign_in;
mod translations;

pub use self::routes::create_router;
