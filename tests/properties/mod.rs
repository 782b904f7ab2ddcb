//! Seeded property tests, and a fuzzer that mutates valid inputs.
//!
//! `PROPTEST_CASES` sets the number of cases of the tests that start no service.

mod config;
mod ledger;
mod paging;
mod parsers;
