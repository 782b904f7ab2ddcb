//! The runtime for script plugins: JavaScript or TypeScript that runs in QuickJS, in child
//! processes without access to files, the network or the environment.

pub mod child;
mod compile;
mod pool;
mod process;
mod protocol;

pub use self::{
    pool::{MAX_SOURCE_BYTES, Script},
    protocol::{PluginDescription, Source},
};
