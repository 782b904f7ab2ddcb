//! A scripted model server on loopback. It implements OpenAI's chat completions and responses
//! APIs and Anthropic's messages API.

mod request;
mod response;
mod server;

pub use self::{
    request::{get_prompt, list_offered_tools},
    server::{MockModel, Reply},
};
