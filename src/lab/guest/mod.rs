//! Runs programs on another kernel under QEMU, with no root image, network or privilege.
//!
//! In the guest, a file system is at `/scratch`, the disk itself is [`DEVICE`], and whatever the
//! commands leave in their working folder comes back.

pub(super) mod accelerator;
mod clock;
mod console;
pub(super) mod counter;
pub(super) mod init;
mod initramfs;
mod kernel;
pub(super) mod libraries;
mod machine;
mod memory_disk;
mod mkfs;
pub(super) mod processor;
mod qemu;
mod watch;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Instant;

use iotape_replay::TemporaryFolder;
use iotape_traces::Privacy;

use self::accelerator::Accelerator;
pub use self::console::Ending;
use self::initramfs::Initramfs;
pub use self::kernel::Kernel;
pub use self::machine::{DEVICE, Disk, EXECUTABLE, Machine, Payload};
pub use self::processor::Processor;
use super::failure::FailureKind;
use super::{Error, Output, Result, Watcher, cannot};

/// The size of QEMU's disk where a null_blk takes its place.
const UNUSED_DISK_BYTES: u64 = 1 << 20;

/// A guest that is ready to boot, any number of times. A disk that is QEMU's persists between boots.
#[derive(Debug)]
pub struct Guest {
    folder: TemporaryFolder,
    privacy: Privacy,
    machine: Machine,
    processor: Processor,
    pub(super) accelerator: Accelerator,
    /// Whether QEMU counts the instructions of each piece of its kernel.
    pub(super) has_counter: bool,
}

/// Ends QEMU however the run ends.
struct Running(Child);

impl Running {
    /// By somebody else. Its output ends a moment before it does.
    fn was_killed(&mut self) -> bool {
        std::thread::sleep(std::time::Duration::from_millis(200));
        self.0.try_wait().ok().flatten().is_some_and(|end| end.signal() == Some(libc::SIGKILL))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Guest {
    /// Builds the guest's files in a temporary folder under `dir`. `executable` becomes its init,
    /// and must call [`agent::serve`](super::agent::serve).
    pub fn prepare(
        kernel: &Kernel,
        machine: &Machine,
        executable: &Path,
        payload: &Payload,
        dir: &Path,
    ) -> Result<Self> {
        let processor = kernel.processor();
        if let Ok(Some(other)) = libraries::processor_of(executable)
            && other != processor
        {
            return Err(Error::WrongProcessor {
                kernel: processor,
                executable: executable.into(),
                built_for: other,
            });
        }
        let folder =
            fs::create_dir_all(dir).and_then(|()| TemporaryFolder::new(dir, "iotape-guest-"));
        let folder = folder.map_err(cannot(format_args!("make a folder in {dir:?}")))?;
        let accelerator =
            Accelerator::best(processor, machine.emulate || machine.counts_instructions);
        let (program, package) = processor.qemu();
        let has_counter = machine.counts_instructions
            && counter::install(folder.path(), processor)
                .map_err(cannot(format_args!("start {program} (apt-get install {package})")))?;
        let guest = Self {
            folder,
            privacy: payload.privacy,
            machine: machine.clone(),
            processor,
            accelerator,
            has_counter,
        };
        guest.format_disk()?;
        let bus: &[&str] = if machine.virtio { &["virtio_pci", "virtio_blk"] } else { &["nvme"] };
        let mut modules = Vec::new();
        for name in ["crc32c_generic"].iter().chain(bus).chain([&machine.disk.name()]) {
            kernel.add_module(name, &mut modules, 0)?;
        }
        if machine.memory_disk().is_some() {
            kernel.add_module("null_blk", &mut modules, 0)?;
        }
        if let Some(scheduler) = &machine.scheduler {
            kernel.add_module(scheduler, &mut modules, 0)?;
            kernel.add_module(&format!("{scheduler}_iosched"), &mut modules, 0)?;
        }
        payload.modules.iter().try_for_each(|name| kernel.add_module(name, &mut modules, 0))?;
        let names =
            |modules: &[(String, Vec<u8>)]| modules.iter().map(|(name, _)| name.clone()).collect();
        let (needed, mut cpu_modules) = (names(&modules), Vec::new());
        for (name, aliases) in kernel.cpu_modules()? {
            let mut chain = Vec::new();
            kernel.add_module(name, &mut chain, 0)?;
            cpu_modules.push(init::CpuModule { aliases, chain: names(&chain) });
            modules.extend(chain);
        }
        let plan = init::Plan {
            cpu_modules,
            modules: needed,
            disk: machine.disk,
            memory_disk: machine.memory_disk(),
            counts_instructions: machine.counts_instructions,
            scheduler: if machine.multipath { None } else { machine.scheduler.clone() },
            commands: payload.commands.clone(),
            timeout: machine.timeout,
        };
        let pack = || {
            io::copy(&mut kernel.image()?, &mut File::create(guest.path("kernel"))?)?;
            let mut root = Initramfs::create(&guest.path("initramfs"))?;
            root.bytes(init::PLAN, &serde_json::to_vec(&plan)?)?;
            modules
                .iter()
                .try_for_each(|(name, code)| root.bytes(&format!("/modules/{name}"), code))?;
            if machine.memory_disk().is_some() {
                let image = File::options().read(true).write(true).open(guest.path("disk"))?;
                root.bytes(memory_disk::CONTENT, &memory_disk::pack(&image)?)?;
                image.set_len(UNUSED_DISK_BYTES)?;
            }
            root.program(EXECUTABLE.as_ref(), executable)?;
            payload.programs.iter().try_for_each(|program| {
                root.program(
                    &Path::new("/usr/bin").join(program.file_name().unwrap_or_default()),
                    program,
                )
            })?;
            payload.files.iter().try_for_each(|(inside, outside)| root.file(inside, outside))?;
            root.finish()
        };
        pack().map_err(cannot::<io::Error>("build the guest's initramfs"))?;
        Ok(guest)
    }

    /// Whether its CPU is emulated in software.
    pub fn is_emulated(&self) -> bool {
        self.accelerator != Accelerator::Kvm
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn format_disk(&self) -> Result<()> {
        let bytes = if matches!(self.machine.disk, Disk::NullBlk(_)) {
            UNUSED_DISK_BYTES
        } else {
            self.machine.disk_bytes.next_multiple_of(1 << 20)
        };
        File::create(self.path("disk"))
            .and_then(|image| image.set_len(bytes))
            .map_err(Error::GuestDisk)?;
        mkfs::format(self.machine.disk, self.folder.path(), "disk")
    }

    /// What was counted in the last boot, between the turns of a [`counter::Switch`].
    pub(super) fn edges(&self) -> Result<Vec<counter::Edge>> {
        counter::edges(self.folder.path()).map_err(cannot("read what QEMU counted"))
    }

    /// Boots, runs the commands, and puts the files that they made into `results`. The console
    /// goes to `log`. A guest's failure is no error: it is in the ending.
    pub fn run(&mut self, log: &Path, results: &Path, watcher: &Watcher) -> Result<Ending> {
        self.replay(log, results, watcher, &|| {})
    }

    /// The same, and calls `on_run` as each of an agent's runs begins.
    pub(super) fn replay(
        &mut self,
        log: &Path,
        results: &Path,
        watcher: &Watcher,
        on_run: &dyn Fn(),
    ) -> Result<Ending> {
        let did_not_boot = |ending: &Ending| {
            ending.failure.clone().filter(|failure| failure.kind == FailureKind::NoBoot)
        };
        let mut ending = self.boot(log, watcher, on_run)?;
        if let Some(failure) = did_not_boot(&ending).filter(|_| !self.is_emulated()) {
            // A nested or restricted KVM can open and still not run a guest.
            self.accelerator = Accelerator::emulator(format!("under KVM a kernel {failure}"));
            ending = self.boot(log, watcher, on_run)?;
            if did_not_boot(&ending).is_some() {
                // Then the fault is the kernel's.
                self.accelerator = Accelerator::Kvm;
            }
        }
        if ending.has_results {
            self.collect(results)?;
        }
        Ok(ending)
    }

    fn boot(&self, log: &Path, watcher: &Watcher, on_run: &dyn Fn()) -> Result<Ending> {
        let mailbox = File::create(self.path("mailbox"))
            .and_then(|mut file| file.write_all(init::MAILBOX_MARK).and(file.set_len(64 << 30)));
        mailbox.map_err(cannot("make the guest's mailbox"))?;
        let log_file = Output::create(log, self.privacy)?.commit()?;
        let spawn = || {
            let (console, writer) = io::pipe()?;
            let mut qemu = qemu::Setup {
                folder: self.folder.path(),
                machine: &self.machine,
                processor: self.processor,
                is_emulated: self.is_emulated(),
                has_counter: self.has_counter,
            }
            .command();
            Ok((console, Running(qemu.stdout(writer.try_clone()?).stderr(writer).spawn()?)))
        };
        let (program, package) = self.processor.qemu();
        // A clock that counts instructions leaps over idle time.
        let started = (!self.machine.counts_instructions).then(Instant::now);
        let (console, mut running) = spawn().map_err(cannot::<io::Error>(format_args!(
            "start {program} (apt-get install {package})"
        )))?;
        let timeout = self.machine.timeout;
        let mut ending = console::follow(console, log_file, started, timeout, watcher, on_run)?;
        if let Some(failure) = &mut ending.failure
            && running.was_killed()
        {
            failure.kind = FailureKind::Error;
            failure.cause = "its QEMU was killed, as when this machine runs out of memory".into();
        }
        Ok(ending)
    }

    fn collect(&self, results: &Path) -> Result<()> {
        let failed = cannot::<io::Error>("read the guest's results");
        let mut archive = tar::Archive::new(File::open(self.path("mailbox")).map_err(&failed)?);
        for entry in archive.entries().map_err(&failed)? {
            let mut entry = entry.map_err(&failed)?;
            let name = entry.path().map_err(&failed)?.file_name().map(PathBuf::from);
            if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
                let output = Output::create(&results.join(name), self.privacy)?;
                io::copy(&mut entry, &mut output.writer()).map_err(&failed)?;
                output.commit()?;
            }
        }
        Ok(())
    }
}
