//! Runs the git program.

use std::{
    env,
    ffi::OsStr,
    io::{Seek, Write},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// Runs git in a repository that this program creates, and returns its stdout.
///
/// It ignores the user's configuration, whose hooks, signing or ignore rules could make the
/// command fail or omit a file.
pub fn run_isolated(
    repository: &Path,
    arguments: &[impl AsRef<OsStr>],
    input: &[u8],
) -> Result<Vec<u8>> {
    let mut command = Command::new("git");
    command.env_clear().env("GIT_CONFIG_NOSYSTEM", "1");
    if let Some(search_path) = env::var_os("PATH") {
        command.env("PATH", search_path);
    }

    for setting in [
        "user.name=dsh-eval",
        "user.email=dsh-eval@localhost",
        "gc.auto=0",
        "maintenance.auto=false",
    ] {
        command.args(["-c", setting]);
    }

    command.arg("-C").arg(repository).args(arguments);
    capture_output(command, arguments[0].as_ref(), input)
}

/// Runs a read-only git command in the user's repository, and returns its stdout as text.
///
/// It keeps the user's configuration, since `safe.directory` decides whether git may read there.
pub fn query_repository(repository: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command.args(["-c", "log.showSignature=false"]);
    command.args(["-c", "i18n.logOutputEncoding=UTF-8"]);
    command.arg("-C").arg(repository).args(arguments);

    let output = capture_output(command, arguments[0].as_ref(), &[])?;
    Ok(decode_output(&output))
}

/// Creates a commit on `reference` with `git fast-import`. `file_commands` lists its files, in
/// the syntax of that command.
pub fn import_commit(
    repository: &Path,
    reference: &str,
    message: &str,
    file_commands: &[u8],
) -> Result<()> {
    let header = format!(
        "commit {reference}\n\
         committer dsh-eval <dsh-eval@localhost> now\n\
         data {}\n\
         {message}\n",
        message.len()
    );
    let stream = [header.as_bytes(), file_commands].concat();

    let arguments = ["fast-import", "--quiet", "--date-format=now"];
    run_isolated(repository, &arguments, &stream)?;
    Ok(())
}

/// Decodes git's output, without its trailing whitespace.
pub fn decode_output(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().into()
}

fn capture_output(mut command: Command, subcommand: &OsStr, input: &[u8]) -> Result<Vec<u8>> {
    // Unlike a pipe, a file cannot fill up while git is blocked on writing its output.
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input)?;
    stdin.rewind()?;

    let output = command.stdin(stdin).output().context("run git")?;
    ensure!(
        output.status.success(),
        "git {} failed: {}",
        subcommand.display(),
        decode_output(&output.stderr)
    );
    Ok(output.stdout)
}
