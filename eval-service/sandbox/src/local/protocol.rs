//! The messages between the service and a supervisor, over a socket that is the supervisor's stdin.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
};

use dsh_eval_core::model::confinement::Confinement;
use rustix::{
    io::{FdFlags, fcntl_setfd, retry_on_intr},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::interface::{Area, View};

/// The first message. The response is a `Result<Ready, String>`.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub confinement: Confinement,
    pub directory: PathBuf,
    pub view: View,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ready {
    /// Names in the tmp area on which readable paths are mounted. Emptying the area spares them.
    pub tmp_mounts: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes with stdin, stdout and stderr. The response is an `Exit`, once every process is gone.
    Spawn {
        argv: Vec<String>,
        env: Vec<(String, String)>,
        cwd: String,
    },
    /// Has no response of its own. It does nothing if the program has already exited.
    Kill,
}

const MAX_FDS: usize = 3;

pub fn send_message(
    mut socket: &UnixStream,
    message: &impl Serialize,
    fds: &[BorrowedFd],
) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let frame = [&(body.len() as u32).to_le_bytes(), body.as_slice()].concat();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    let sent_bytes = retry_on_intr(|| {
        sendmsg(
            socket,
            &[IoSlice::new(&frame)],
            &mut control,
            SendFlags::empty(),
        )
    })?;
    socket.write_all(&frame[sent_bytes..])
}

/// Fails with `UnexpectedEof` when the other side is gone.
pub fn receive_message<T: DeserializeOwned>(
    mut socket: &UnixStream,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received_bytes = retry_on_intr(|| {
        recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut length)],
            &mut control,
            RecvFlags::empty(),
        )
    })?
    .bytes;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            fds.extend(received);
        }
    }
    for fd in &fds {
        fcntl_setfd(fd, FdFlags::CLOEXEC)?;
    }
    socket.read_exact(&mut length[received_bytes..])?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&body)?, fds))
}

/// Where an area appears in a sandbox that has a root of its own.
pub fn get_mount_point(area: Area) -> String {
    if area == Area::Tmp {
        "/tmp".into()
    } else {
        format!("/cell/{}", area.name())
    }
}
