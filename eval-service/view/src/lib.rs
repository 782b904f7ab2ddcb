//! The messages and tables that both the service and the command line render. They share this
//! code so that their output cannot differ.

pub mod page;
pub mod report_tables;
pub mod truncation;
pub mod validation;
