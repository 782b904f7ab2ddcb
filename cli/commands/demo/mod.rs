//! `dsh-eval demo`: runs one experiment from start to end, in a temporary home.

mod walkthrough;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result};
use dsh_eval_transport::server::listen_for_termination;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};

use self::walkthrough::Walkthrough;
use super::lab;
use crate::{
    server_pair::{PairOptions, ServerPair},
    terminal::OutputFormat,
};

const STDIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Starts both servers, runs the walkthrough, and stops them again.
pub async fn run_demo(output: OutputFormat) -> Result<()> {
    let termination = listen_for_termination()?;
    let temporary_directory = tempfile::Builder::new()
        .prefix("dsh-eval-demo-")
        .tempdir()?;
    let home = temporary_directory.path().join("home");

    let servers = ServerPair::start(PairOptions {
        home: &home,
        service_address: "127.0.0.1:0",
        gateway_address: "127.0.0.1:0",
        is_isolated: true,
    })
    .await?;

    let result = async {
        let mut walkthrough = Walkthrough::connect(&servers, &home, output).await?;
        termination
            .run_until_cancelled(walkthrough.run_steps(temporary_directory.path()))
            .await
            .context("the demo was interrupted")??;

        // From here on, Ctrl-C is a normal way to end the demo.
        let lab_result = termination
            .run_until_cancelled(offer_lab(&walkthrough))
            .await;
        lab_result.unwrap_or(Ok(()))
    }
    .await;

    servers.shut_down().await;
    result
}

/// At a terminal, prints a link to the lab and keeps the servers up until the user presses Enter.
async fn offer_lab(walkthrough: &Walkthrough) -> Result<()> {
    let session = walkthrough.session();
    if session.output == OutputFormat::Json || !io::stdin().is_terminal() {
        walkthrough.print_text("\nAt a terminal, the demo stays up and shows this in the lab.");
        return Ok(());
    }

    let link = lab::create_link(session).await?;
    walkthrough.print_text(&format!(
        "\nSee it in the lab: {link}\nPress Enter to end the demo and delete its home."
    ));

    // Polling can be cancelled, unlike a thread that is blocked in a read.
    while !is_stdin_readable()? {
        tokio::time::sleep(STDIN_POLL_INTERVAL).await;
    }
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

fn is_stdin_readable() -> io::Result<bool> {
    let stdin = io::stdin();
    let mut descriptors = [PollFd::new(&stdin, PollFlags::IN)];
    let ready_count = retry_on_intr(|| poll(&mut descriptors, Some(&Timespec::default())))?;
    Ok(ready_count > 0)
}
