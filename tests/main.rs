//! End-to-end tests: they start the real programs and act as a user would.
//!
//! Ignored tests need third-party programs or files. `.ci/run` provides those and runs them.

mod access;
mod agents;
mod clients;
mod compatibility;
mod composition;
mod confinement;
mod datasets;
mod documents;
mod drafts;
mod evolve;
mod faults;
mod flow;
mod hosts;
mod importing;
mod judging;
mod lab;
mod layers;
mod ledger;
mod operating;
mod outage;
mod pending;
mod properties;
mod reference;
mod report;
mod runs;
mod scripts;
mod stores;
mod support;
mod survival;
mod tools;
mod transfer;
mod tutorial;
mod units;
mod upstream;
