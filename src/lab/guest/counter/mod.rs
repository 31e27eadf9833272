//! Counts the instructions of each piece of a guest's kernel. The constants are `plugin.c`'s too.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::processor::Processor;

const PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so"));
pub const OPTION: [&str; 2] = ["-plugin", "./plugin.so"];
const BEGIN_ADDRESS: usize = 0x10_7a9e_0000;
const END_ADDRESS: usize = BEGIN_ADDRESS + 64;
const LENGTH_BITS: u32 = 10;

/// One block of code ran after another. An address outside the kernel is 0.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub from: u64,
    pub to: u64,
    pub times: u64,
    /// Those of the second block, over all the times.
    pub instructions: u64,
}

/// Puts the plugin in `folder`, and says whether QEMU can load it. Some builds take no plugins.
pub fn install(folder: &Path, processor: Processor) -> io::Result<bool> {
    std::fs::write(folder.join(OPTION[1]), PLUGIN)?;
    let mut qemu = Command::new(processor.qemu().0);
    qemu.current_dir(folder).args(OPTION);
    qemu.args(["-machine", "none", "-display", "none", "-monitor", "stdio"]);
    let mut qemu =
        qemu.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // One that has refused the plugin is gone already.
    let _ = qemu.stdin.as_mut().map(|monitor| monitor.write_all(b"quit\n"));
    Ok(qemu.wait()?.success())
}

/// What the plugin counted in the last boot.
pub fn edges(folder: &Path) -> io::Result<Vec<Edge>> {
    let bytes = std::fs::read(folder.join("edges"))?;
    let address = |block: u64| (block as i64 >> LENGTH_BITS) as u64;
    let edge = |words: &[[u8; 8]; 3]| {
        let [from, to, times] = words.map(u64::from_ne_bytes);
        let instructions = times * (to % (1 << LENGTH_BITS));
        Edge { from: address(from), to: address(to), times, instructions }
    };
    Ok(bytes.as_chunks().0.as_chunks().0.iter().map(edge).collect())
}

/// In the guest: turns the counting on and off.
#[derive(Clone, Copy)]
pub struct Switch(());

impl Switch {
    /// Maps a page of returns at the two addresses.
    pub fn new() -> io::Result<Self> {
        let returns = match Processor::OWN {
            Processor::X86_64 => [0xc3; 4],
            Processor::Aarch64 => 0xd65f_03c0_u32.to_le_bytes(),
        };
        let page = returns.repeat(1024);
        let mut file = tempfile::tempfile()?;
        file.write_all(&page)?;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE | MapFlags::POPULATE;
        let access = ProtFlags::READ | ProtFlags::EXEC;
        // SAFETY: the flags let it replace nothing, and it is never unmapped.
        unsafe { mmap(BEGIN_ADDRESS as _, page.len(), access, flags, &file, 0) }?;
        Ok(Self(()))
    }

    pub fn turn(self, is_on: bool) {
        let address = if is_on { BEGIN_ADDRESS } else { END_ADDRESS };
        // SAFETY: `new` has put a function there that only returns.
        let function: extern "C" fn() = unsafe { std::mem::transmute(address as *const ()) };
        function();
    }
}
