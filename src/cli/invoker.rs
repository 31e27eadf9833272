//! The user behind `sudo`, as whom the recorded command runs and to whom its trace belongs.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use iotape::lab::Output;
use iotape_traces::Privacy;
use rustix::process::{Gid, Uid};
use uzers::os::unix::UserExt;

use crate::console::warn;
use crate::input::name_of;

/// Starts a recording's file, which is for its user alone.
pub fn create_private(path: &Path, invoker: Option<&Invoker>) -> anyhow::Result<Output> {
    let output = Output::create(path, Privacy::OWNER_ONLY)?;
    // Some file systems have no owners, and that is no reason to lose a recording.
    if let Some(Err(error)) = invoker.map(|invoker| invoker.give(output.file())) {
        warn(format!("{} stays root's: {error}", name_of(path)));
    }
    Ok(output)
}

#[derive(Clone, Copy)]
pub struct Invoker {
    uid: u32,
    gid: u32,
}

impl Invoker {
    pub fn find() -> Option<Self> {
        let number = |name| std::env::var(name).ok()?.parse().ok().filter(|&id| id != u32::MAX);
        Some(Self { uid: number("SUDO_UID")?, gid: number("SUDO_GID")? })
            .filter(|_| rustix::process::geteuid().is_root())
    }

    fn give(&self, file: &File) -> std::io::Result<()> {
        // Not /dev/null, nor a pipe.
        if file.metadata()?.is_file() {
            std::os::unix::fs::fchown(file, Some(self.uid), Some(self.gid))
        } else {
            Ok(())
        }
    }

    pub fn impersonate(&self, command: &mut Command) {
        let (uid, gid, mut groups) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid), Vec::new());
        if let Some(user) = uzers::get_user_by_uid(self.uid) {
            command
                .env("HOME", user.home_dir())
                .env("USER", user.name())
                .env("LOGNAME", user.name());
            // The list comes back padded with group 0, which must not be handed out by mistake.
            let is_member = |group: &uzers::Group| group.gid() != 0 || self.gid == 0;
            groups.extend(
                user.groups()
                    .into_iter()
                    .flatten()
                    .filter(is_member)
                    .map(|group| Gid::from_raw(group.gid())),
            );
        }
        let become_user = move || {
            rustix::thread::set_thread_groups(&groups)?;
            rustix::thread::set_thread_res_gid(gid, gid, gid)?;
            Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
        };
        // SAFETY: the closure makes three system calls and allocates nothing, which is safe after
        // a fork. The child has only this thread, so changing the thread changes the process.
        unsafe { command.pre_exec(become_user) };
    }
}
