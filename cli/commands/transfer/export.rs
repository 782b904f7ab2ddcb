//! `dsh-eval export`

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use dsh_eval_proto::v1::ExportRunRequest;
use serde_json::json;

use crate::{archive, client::Session, commands::arguments::RunArgument};

/// The arguments of `dsh-eval export`.
#[derive(clap::Args)]
pub struct ExportOptions {
    #[command(flatten)]
    target: RunArgument,
    /// The directory in which to create the bundle
    #[arg(long = "out", value_name = "DIR", default_value = ".")]
    output_directory: PathBuf,
    /// The dataset's layers to include
    #[arg(
        long,
        value_name = "LAYER,…",
        value_delimiter = ',',
        default_value = "visible"
    )]
    layers: Vec<String>,
    /// Allow hidden layers in --layers. They include the probes' output and the judges' prompts
    #[arg(long)]
    confirm_hidden: bool,
}

/// Downloads a run's bundle. It appears in the output directory only once it is complete.
pub async fn export_run(session: &Session, options: ExportOptions) -> Result<()> {
    let mut request = ExportRunRequest {
        run: options.target.run,
        layers: options.layers,
        confirmed: Vec::new(),
    };
    if options.confirm_hidden {
        session.require_person()?;
        request.confirmed = request.layers.clone();
    }
    let responses = session.open_stream(request).await?;

    let output_directory = &options.output_directory;
    let error_context = || format!("write in {}", output_directory.display());
    fs::create_dir_all(output_directory).with_context(error_context)?;
    let staging_directory = tempfile::tempdir_in(output_directory).with_context(error_context)?;
    let download =
        archive::download_archive(responses, |response| response.tar, staging_directory.path())
            .await?;

    // The archive's first file is at the top level of the bundle.
    let bundle_name = download.first_path.as_deref().and_then(Path::parent);
    let bundle_name = bundle_name.context("the service sent no bundle")?;
    let bundle_path = output_directory.join(bundle_name);
    ensure!(
        !bundle_path.exists(),
        "{} already exists: remove it, or choose another directory with --out",
        bundle_path.display()
    );
    fs::create_dir_all(bundle_path.parent().unwrap_or(output_directory))?;
    fs::rename(staging_directory.path().join(bundle_name), &bundle_path)?;

    let bundle_path = bundle_path.to_string_lossy();
    session.output.print_result(
        &json!({"bundle": bundle_path, "files": download.file_count}),
        &format!("Wrote {bundle_path}. Its report is report/summary.md."),
    );
    Ok(())
}
