//! `dsh-eval show`

use anyhow::{Result, bail};
use dsh_eval_proto::{
    json::to_json,
    v1::{FilePart, GetExperimentRequest, get_experiment_response::View},
};

use super::experiments;
use crate::{
    client::Session,
    terminal::{self, OutputFormat},
};

/// The arguments of `dsh-eval show`.
#[derive(clap::Args)]
pub struct ShowOptions {
    /// An experiment id for its newest run, or a run id
    experiment: String,
    /// The name of an analysis or, with --answer, of a file that the subject produced
    file: String,
    /// The answer's cell id, or a handle such as "task × condition × #1"
    #[arg(long, value_name = "CELL")]
    answer: Option<String>,
}

/// Prints an analysis, or a file of an answer.
pub async fn print_file(session: &Session, options: ShowOptions) -> Result<()> {
    let mut request = GetExperimentRequest {
        answer: options.answer.unwrap_or_default(),
        file: options.file,
        ..experiments::build_request(&options.experiment)
    };

    let mut content = String::new();
    let last_part = loop {
        let Some(View::File(part)) = session.call_method(request.clone()).await?.view else {
            bail!("name a file");
        };
        content += &part.content;
        match part.next_offset {
            Some(offset) => request.offset = offset,
            None => break part,
        }
    };

    match session.output {
        OutputFormat::Text => terminal::print_content(&content),
        OutputFormat::Json => terminal::print_json(&to_json(&FilePart {
            content,
            offset: 0,
            ..last_part
        })),
    }
    Ok(())
}
