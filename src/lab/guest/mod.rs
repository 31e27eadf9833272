//! Runs programs on another kernel under QEMU, with no root image, network or privilege.
//!
//! In the guest, a file system is at `/scratch`, the disk itself is [`DEVICE`], and whatever the
//! commands leave in their working folder comes back.

pub(super) mod accelerator;
mod clock;
mod console;
pub(super) mod init;
mod initramfs;
mod kernel;
mod libraries;
mod machine;
mod mkfs;
pub(super) mod processor;
mod watch;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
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
use super::{Error, Output, Result, Watcher, cannot, protocol};

/// A guest that is ready to boot, any number of times. Its disk persists between boots.
#[derive(Debug)]
pub struct Guest {
    folder: TemporaryFolder,
    privacy: Privacy,
    machine: Machine,
    processor: Processor,
    pub(super) accelerator: Accelerator,
}

/// Ends QEMU however the run ends.
struct Running(Child);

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
        let accelerator = match machine.emulate || machine.counts_instructions {
            true => Accelerator::emulator("emulation was asked for"),
            false if processor == Processor::OWN => Accelerator::available(),
            false => Accelerator::emulator(format!("this machine is no {processor}")),
        };
        let guest = Self {
            folder,
            privacy: payload.privacy,
            machine: machine.clone(),
            processor,
            accelerator,
        };
        let bus: &[&str] = if machine.virtio { &["virtio_pci", "virtio_blk"] } else { &["nvme"] };
        let mut modules = Vec::new();
        for name in ["crc32c_generic"].iter().chain(bus).chain([&machine.disk.name()]) {
            kernel.add_module(name, &mut modules, 0)?;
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
        guest.format_disk()?;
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
            1 << 20
        } else {
            self.machine.disk_bytes.next_multiple_of(1 << 20)
        };
        File::create(self.path("disk"))
            .and_then(|image| image.set_len(bytes))
            .map_err(Error::GuestDisk)?;
        mkfs::format(self.machine.disk, self.folder.path(), "disk")
    }

    fn qemu(&self) -> Command {
        let machine = &self.machine;
        let size = |name| fs::metadata(self.path(name)).map_or(0, |file| file.len());
        let memory = machine.memory_bytes.unwrap_or((1 << 30) + 4 * size("initramfs"));
        let options = self.processor.boot_options(self.is_emulated());
        let mut line = format!("{options} loglevel=4 panic=-1 oops=panic rdinit={EXECUTABLE}");
        if self.processor == Processor::X86_64
            && self.is_emulated()
            && !machine.counts_instructions
            && let Some(rate) = clock::rate_option()
        {
            line += &format!(" {rate}");
        }
        if let Disk::NullBlk(latency) = machine.disk {
            line += &format!(
                " null_blk.irqmode=2 null_blk.completion_nsec={} null_blk.gb={}",
                latency.as_nanos(),
                machine.disk_bytes.div_ceil(1 << 30)
            );
        }
        let allows_direct = iotape_replay::DirectIo::on(&self.path("disk")).is_allowed;
        let throttle = machine
            .disk_iops
            .map_or_else(String::new, |iops| format!(",throttling.iops-total={iops}"));
        let disk =
            format!("{}{throttle},discard=unmap", if allows_direct { "none" } else { "writeback" });

        let mut qemu = Command::new(self.processor.qemu().0);
        qemu.current_dir(self.folder.path()).args([
            "-nodefaults",
            "-no-user-config",
            "-display",
            "none",
            "-no-reboot",
            "-serial",
            "stdio",
        ]);
        // With a thread for each CPU, the emulator can miss the kernel patching its own code, and crash it.
        let accelerator = if self.is_emulated() { "tcg,thread=single" } else { "kvm" };
        let [board, cpu] = self.processor.model(self.is_emulated());
        qemu.args(["-accel", accelerator, "-machine", board, "-cpu", cpu]);
        if machine.counts_instructions {
            qemu.args(["-icount", "shift=0,sleep=off"]);
        }
        qemu.args([
            "-smp",
            &machine.cpus.to_string(),
            "-m",
            &format!("{}M", memory >> 20),
            "-kernel",
            "kernel",
            "-initrd",
            "initramfs",
        ]);
        qemu.args(["-append", &format!("{line} {} -- {}", machine.append, protocol::INIT)]);
        for (name, cache) in [("disk", disk.as_str()), ("mailbox", "writeback")] {
            qemu.args([
                "-drive",
                &format!("file={name},id={name},if=none,format=raw,cache={cache}"),
            ]);
            let devices = if machine.virtio {
                vec![format!("virtio-blk-pci,drive={name},serial={name}")]
            } else if machine.multipath && name == "disk" {
                let controller = "nvme,serial=disk,subsys=paths";
                ["nvme-subsys,id=paths", controller, controller, "nvme-ns,drive=disk,shared=on"]
                    .map(String::from)
                    .into()
            } else {
                vec![format!("nvme,drive={name},serial={name}")]
            };
            qemu.args(devices.iter().flat_map(|device| ["-device", device]));
        }
        let die_with_parent = || {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                rustix::process::Signal::KILL,
            ))?)
        };
        // SAFETY: the closure makes one system call and allocates nothing, which is safe after a fork.
        unsafe { qemu.pre_exec(die_with_parent) };
        // In a group of its own, so that Ctrl-C reaches it through us, and is not taken for a crash.
        qemu.process_group(0).stdin(Stdio::null());
        qemu
    }

    /// Boots, runs the commands, and puts the files that they made into `results`. The console
    /// goes to `log`. A guest's failure is no error: it is in the ending.
    pub fn run(&mut self, log: &Path, results: &Path, watcher: &Watcher) -> Result<Ending> {
        let did_not_boot = |ending: &Ending| {
            ending.failure.clone().filter(|failure| failure.kind == FailureKind::NoBoot)
        };
        let mut ending = self.boot(log, watcher)?;
        if let Some(failure) = did_not_boot(&ending).filter(|_| !self.is_emulated()) {
            // A nested or restricted KVM can open and still not run a guest.
            self.accelerator = Accelerator::emulator(format!("under KVM a kernel {failure}"));
            ending = self.boot(log, watcher)?;
            if did_not_boot(&ending).is_some() {
                // Then the fault is the kernel's.
                self.accelerator = Accelerator::Kvm;
            }
        }
        if ending.failure.is_none() {
            self.collect(results)?;
        }
        Ok(ending)
    }

    fn boot(&self, log: &Path, watcher: &Watcher) -> Result<Ending> {
        let mailbox = File::create(self.path("mailbox"))
            .and_then(|mut file| file.write_all(init::MAILBOX_MARK).and(file.set_len(64 << 30)));
        mailbox.map_err(cannot("make the guest's mailbox"))?;
        let log_file = Output::create(log, self.privacy)?.commit()?;
        let spawn = || {
            let (console, writer) = io::pipe()?;
            Ok((console, Running(self.qemu().stdout(writer.try_clone()?).stderr(writer).spawn()?)))
        };
        let (program, package) = self.processor.qemu();
        // A clock that counts instructions leaps over idle time.
        let started = (!self.machine.counts_instructions).then(Instant::now);
        let (console, _running) = spawn().map_err(cannot::<io::Error>(format_args!(
            "start {program} (apt-get install {package})"
        )))?;
        console::follow(console, log_file, started, self.machine.timeout, watcher)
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
