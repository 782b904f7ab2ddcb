//! A sandbox made of shell commands, so that an image needs no program of the service,
//! only those of BusyBox or a Debian base.

use std::{
    io::{self, BufWriter, Read, Write},
    path::Path,
    time::{Duration, Instant},
};

use dsh_eval_core::{
    clock,
    error::Result,
    files::{
        archive,
        entry::{EntryBody, Sink},
        scrub::Scrubber,
    },
    reason::Reason,
    text::{self, truncate_text},
};
use dsh_eval_engines::engine::{SCRATCH, TMP, WORKSPACE, create_engine_error};
use tokio_util::sync::CancellationToken;

use super::{
    lease::Lease,
    session::{Session, SessionEvent, quote_word},
};
use crate::{
    command::{Command, Exit, MAX_MIRRORED_BYTES, Mirror, Stream, check_output_limit},
    interface::{Area, Sandbox},
};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MIRROR_INTERVAL: Duration = Duration::from_secs(2);
/// It reaches every process but the sender and the container's first.
const KILL_ALL: &str = "kill -9 -1 2>/dev/null";
const FINGERPRINT_COMMAND: &str = "stat -c '%i %a %z' .out";
/// Makes `$p` readable, and leaves only directories, symbolic links and files without hard links,
/// since a workspace archive holds nothing else.
const NORMALIZE_TREE: [&str; 5] = [
    r#"find "$p" -type d ! -perm -700 -exec chmod u+rwx {} \;"#,
    r#"find "$p" -type f ! -perm -400 -exec chmod u+r {} +"#,
    r#"find "$p" ! -type f ! -type d ! -type l -exec rm -f {} +"#,
    r#"{ [ -e "$p" ] || [ -L "$p" ] || exit 0; }"#,
    r#"find "$p" -type f -links +1 -exec sh -c 'for f; do cp -p "$f" "$f.$$" && mv -f "$f.$$" "$f" || exit; done' sh {} +"#,
];

pub(super) struct Container {
    lease: Lease,
    home: String,
    /// The keys that every command has already.
    injected_keys: Vec<(String, String)>,
    /// The fingerprint of the secret directory's parent, taken when it was sealed.
    sealed_fingerprint: Option<Vec<u8>>,
}

impl Container {
    pub fn new(lease: Lease, home: String, injected_keys: Vec<(String, String)>) -> Self {
        Self {
            lease,
            home,
            injected_keys,
            sealed_fingerprint: None,
        }
    }

    pub fn check_egress(
        &mut self,
        argv: &[String],
        timeout: Duration,
        stop: &CancellationToken,
    ) -> Result<()> {
        let deadline = Instant::now() + timeout;
        let mut stdout = Vec::new();
        let command = Command {
            argv: argv.into(),
            env: Vec::new(),
            cwd: TMP.into(),
            stdin: &[],
            deadline,
            stop,
            mirror: None,
        };
        match self.run_command(&command, &mut |_, bytes| {
            stdout.write_all(&bytes[..bytes.len().min(200 - stdout.len())])
        })? {
            Exit::Code(0) => Ok(()),
            exit => Err(create_engine_error(format!(
                "the egress check {exit}: {}",
                String::from_utf8_lossy(&stdout).trim()
            ))),
        }
    }

    /// Runs one of the service's own scripts, and returns its stdout.
    fn run_script(&self, action: &str, script: &str, input: &[u8]) -> Result<Vec<u8>> {
        let mut session = Session::new(&self.lease, script, Some(input));
        let mut stdout = Vec::new();
        let read = Read::take(&mut session, MAX_MIRRORED_BYTES).read_to_end(&mut stdout);
        session.require_success(action)?;
        read?;
        Ok(stdout)
    }

    /// Returns when to synchronize next. The program may have done anything to these files, so
    /// errors are ignored.
    fn synchronize_mirror(&self, mirror: Option<&dyn Mirror>) -> Instant {
        let Some(mirror) = mirror else {
            return Instant::now() + MIRROR_INTERVAL;
        };
        for file in mirror.list_files() {
            let assignment = format!("f={}", quote_word(&format!("{}/{file}", self.home)));
            let Ok(listing) = self.run_script(
                "reading a login",
                &format!(r#"{assignment}; [ ! -f "$f" ] || {{ echo; cat "$f"; }}"#),
                &[],
            ) else {
                continue;
            };
            if let Some(content) = mirror.exchange_file(file, listing.get(1..)) {
                let replace = format!(
                    r#"{assignment}; umask 077; mkdir -p "${{f%/*}}" && cat >"$f.$$" && mv -f "$f.$$" "$f""#
                );
                let _ = self.run_script("writing a login", &replace, &content);
            }
        }
        Instant::now() + MIRROR_INTERVAL
    }

    /// The script prints `absent_marker`, and nothing else, if there is no such program.
    fn build_script(&self, command: &Command, absent_marker: &str) -> String {
        let settings = command
            .env
            .iter()
            .filter(|setting| !self.injected_keys.contains(setting));
        let exports: String = settings
            .map(|(name, value)| format!("export {}; ", quote_word(&format!("{name}={value}"))))
            .collect();
        let argv: Vec<String> = command
            .argv
            .iter()
            .map(|argument| quote_word(argument))
            .collect();
        let cwd = quote_word(&command.cwd);
        let program = argv.first().cloned().unwrap_or_default();
        let start = format!(
            "{exports}cd {cwd} && command -v {program} >/dev/null \
             || {{ echo {absent_marker}; exit 127; }}; exec {} 2>&3 3>&-",
            argv.join(" ")
        );
        // The outer shell's own messages, such as "Killed", are not the program's.
        format!("exec 3>&2 2>/dev/null; ({start}); code=$?; {KILL_ALL}; exit $code")
    }
}

impl Sandbox for Container {
    fn get_area_path(&self, area: Area) -> String {
        match area {
            Area::Workspace => WORKSPACE,
            Area::Home => &self.home,
            Area::Tmp => TMP,
            Area::Scratch => SCRATCH,
        }
        .into()
    }

    fn get_container_name(&self) -> Option<&str> {
        Some(&self.lease.name)
    }

    fn upload_files(
        &mut self,
        area: Area,
        source: &mut dyn FnMut(Sink) -> Result<()>,
    ) -> Result<()> {
        let mut session = Session::new(
            &self.lease,
            &format!("tar -xof - -C {}", quote_word(&self.get_area_path(area))),
            None,
        );
        let now = clock::get_current_time() as u64 / 1000;
        let mut writer = BufWriter::with_capacity(256 << 10, &mut session);
        let sent = archive::write_tar(&mut writer, Scrubber::no_op(), &mut |sink| {
            source(&mut |mut entry| {
                if let EntryBody::File(file) = &mut entry.body {
                    file.modified.get_or_insert(now);
                }
                sink(entry)
            })
        });
        let sent = sent.and_then(|()| Ok(writer.flush()?));
        drop(writer);
        match sent {
            Err(error) if error.reason() != Reason::Internal => Err(error),
            sent => session.require_success("unpacking files").and(sent),
        }
    }

    fn download_files(&mut self, area: Area, path: &str, sink: Sink) -> Result<()> {
        let mut ancestors: Vec<_> = Path::new(path)
            .ancestors()
            .skip(1)
            .map(|directory| quote_word(&format!("./{}", directory.display())))
            .collect();
        ancestors.reverse();
        let script = format!(
            "chmod u+rwx {0} 2>/dev/null; cd {0} || exit; \
             for d in {1}; do [ -d \"$d\" ] && [ ! -L \"$d\" ] || exit 0; \
             [ -x \"$d\" ] || chmod u+x \"$d\"; done; \
             p={2}; [ -e \"$p\" ] || [ -L \"$p\" ] || exit 0; {3} && tar -cf - \"$p\"",
            quote_word(&self.get_area_path(area)),
            ancestors.join(" "),
            quote_word(&format!("./{path}")),
            NORMALIZE_TREE.join(" && "),
        );
        let mut session = Session::new(&self.lease, &script, Some(&[]));
        match archive::read_tar(&mut session, Scrubber::no_op(), sink) {
            Err(error) if error.reason() != archive::BAD_ARCHIVE => Err(error),
            read => session.require_success("packing files").and(read),
        }
    }

    fn run_command(
        &mut self,
        command: &Command,
        output: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<Exit> {
        let absent_marker = text::generate_random_text(text::BASE36, 24);
        let mut next_sync = self.synchronize_mirror(command.mirror);
        let script = self.build_script(command, &absent_marker);
        let mut session = Session::new(&self.lease, &script, Some(command.stdin));

        let mut output_bytes = 0;
        let mut is_program_absent = false;
        let exit = loop {
            match session.receive_event(POLL_INTERVAL) {
                SessionEvent::Closed => {
                    let code = session.wait_for_exit()?;
                    break interpret_exit_code(code, command, is_program_absent);
                }
                SessionEvent::Output(_, bytes)
                    if output_bytes == 0 && bytes.starts_with(absent_marker.as_bytes()) =>
                {
                    is_program_absent = true
                }
                SessionEvent::Output(stream, bytes) => {
                    output_bytes += bytes.len() as u64;
                    output(stream, &bytes)?;
                }
                SessionEvent::Timeout => {}
            }
            if Instant::now() >= next_sync {
                next_sync = self.synchronize_mirror(command.mirror);
            }
            if let Some(exit) = command
                .find_interruption()
                .or_else(|| check_output_limit(output_bytes))
            {
                break exit;
            }
        };

        drop(session);
        if !matches!(exit, Exit::Code(_)) {
            self.kill_all()?;
        }
        self.synchronize_mirror(command.mirror);
        Ok(exit)
    }

    fn create_secret_directory(&mut self) -> Result<String> {
        let path = format!(".out/{}", text::generate_random_text(text::BASE36, 24));
        // Where `stat` gives whole seconds, a change shows only from the next one on.
        let seal = format!(
            "cd {SCRATCH} && mkdir -p {path} && chmod 100 .out \
             && case $({FINGERPRINT_COMMAND}) in *.000000000*) sleep 1; esac \
             && {FINGERPRINT_COMMAND}"
        );
        self.sealed_fingerprint = Some(self.run_script("making a directory", &seal, &[])?);
        Ok(path)
    }

    fn is_secret_directory_hidden(&mut self) -> Result<bool> {
        Ok(self.sealed_fingerprint
            == Some(self.run_script(
                "looking at a directory",
                &format!("cd {SCRATCH} && {FINGERPRINT_COMMAND}; true"),
                &[],
            )?))
    }

    fn kill_all(&mut self) -> Result<()> {
        self.run_script("ending the processes", &format!("{KILL_ALL}; true"), &[])
            .map(drop)
    }
}

fn interpret_exit_code(code: i32, command: &Command, is_program_absent: bool) -> Exit {
    if is_program_absent {
        let program = truncate_text(&command.argv[0], 100);
        return Exit::NotStarted(format!("the image has no program {program}"));
    }
    match code {
        // A shell reports a signal as 128 plus its number, which cannot be told from an exit code.
        129..=159 => Exit::Signal(code - 128),
        _ => Exit::Code(code),
    }
}
