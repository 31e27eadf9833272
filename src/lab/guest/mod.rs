//! Runs programs on another kernel under QEMU, with no root image, network or privilege.
//!
//! In the guest, a file system is at `/scratch`, the disk itself is [`DEVICE`], and whatever the
//! commands leave in their working folder comes back.

mod console;
pub(super) mod init;
mod initramfs;
mod kernel;
mod machine;
mod watch;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub use self::console::Ending;
use self::initramfs::Initramfs;
pub use self::kernel::Kernel;
pub use self::machine::{DEVICE, Disk, EXECUTABLE, Machine, Payload};
use super::failure::FailureKind;
use super::{Error, Output, Result, Watcher, cannot, protocol};

/// A guest that is ready to boot, any number of times. Its disk persists between boots.
#[derive(Debug)]
pub struct Guest {
    folder: tempfile::TempDir,
    machine: Machine,
    uses_kvm: bool,
}

/// Ends QEMU however the run ends.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn kvm_is_likely() -> bool {
    let flags = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    flags.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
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
        let folder = fs::create_dir_all(dir)
            .and_then(|()| tempfile::Builder::new().prefix("iotape-guest-").tempdir_in(dir));
        let folder = folder.map_err(cannot(format_args!("make a folder in {dir:?}")))?;
        let guest = Self {
            folder,
            machine: machine.clone(),
            uses_kvm: !machine.emulate && kvm_is_likely(),
        };
        let bus: &[&str] = if machine.virtio { &["virtio_pci", "virtio_blk"] } else { &["nvme"] };
        let mut modules = Vec::new();
        for name in ["crc32c_generic"].iter().chain(bus).chain([&machine.disk.name()]) {
            kernel.add_module(name, &mut modules, 0)?;
        }
        payload.modules.iter().try_for_each(|name| kernel.add_module(name, &mut modules, 0))?;
        let names = modules.iter().map(|(name, _)| name.clone()).collect();
        let plan = init::Plan {
            modules: names,
            disk: machine.disk,
            commands: payload.commands.clone(),
            timeout: machine.timeout,
        };
        let pack = || {
            fs::copy(&kernel.image, guest.path("kernel"))?;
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
        !self.uses_kvm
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
            .map_err(cannot("make the guest's disk (try --fold SIZE)"))?;
        let (package, arguments): (_, &[&str]) = match self.machine.disk {
            // Done now, or the guest would do it in the background during the replay.
            Disk::Ext4 => (
                "e2fsprogs",
                &["-q", "-F", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"],
            ),
            Disk::Xfs => ("xfsprogs", &["-q", "-f"]),
            _ => return Ok(()),
        };
        let program = format!("mkfs.{}", self.machine.disk.name());
        let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
        let made = Command::new(&program)
            .env("PATH", path)
            .args(arguments)
            .arg("disk")
            .current_dir(self.folder.path())
            .output();
        let made =
            made.map_err(cannot(format_args!("run {program} (apt-get install {package})")))?;
        if made.status.success() {
            Ok(())
        } else {
            Err(Error::Invalid(format!(
                "{program} failed: {}",
                String::from_utf8_lossy(&made.stderr).trim()
            )))
        }
    }

    fn qemu(&self) -> Command {
        let machine = &self.machine;
        let size = |name| fs::metadata(self.path(name)).map_or(0, |file| file.len());
        let memory = machine.memory_bytes.unwrap_or((1 << 30) + 4 * size("initramfs"));
        let mut line = format!("console=ttyS0 loglevel=4 panic=-1 oops=panic rdinit={EXECUTABLE}");
        if !self.uses_kvm {
            line += " tsc=reliable no_timer_check";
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

        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.current_dir(self.folder.path()).args([
            "-nodefaults",
            "-no-user-config",
            "-display",
            "none",
            "-no-reboot",
            "-serial",
            "stdio",
        ]);
        // The model's name is how a trace made in the guest knows that it was emulated. With a
        // thread for each CPU, the emulator can miss the kernel patching its own code, and crash it.
        qemu.args(if self.uses_kvm {
            ["-accel", "kvm", "-cpu", "host"]
        } else {
            ["-accel", "tcg,thread=single", "-cpu", "Nehalem,model-id=QEMU TCG CPU"]
        });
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
            let device = if machine.virtio { "virtio-blk-pci" } else { "nvme" };
            qemu.args([
                "-drive",
                &format!("file={name},id={name},if=none,format=raw,cache={cache}"),
                "-device",
                &format!("{device},drive={name},serial={name}"),
            ]);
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
        let mailbox = File::create(self.path("mailbox"))
            .and_then(|mut file| file.write_all(init::MAILBOX_MARK).and(file.set_len(64 << 30)));
        mailbox.map_err(cannot("make the guest's mailbox"))?;
        let log_file = File::create(log).map_err(cannot(format_args!("create {log:?}")))?;
        let spawn = || {
            let (console, writer) = io::pipe()?;
            Ok((console, Running(self.qemu().stdout(writer.try_clone()?).stderr(writer).spawn()?)))
        };
        let (console, running) = spawn().map_err(cannot::<io::Error>(
            "start qemu-system-x86_64 (apt-get install qemu-system-x86)",
        ))?;
        let ending = console::follow(console, log_file, self.machine.timeout, watcher)?;
        drop(running);
        match &ending.failure {
            Some(failure) if failure.kind == FailureKind::NoBoot && self.uses_kvm => {
                // A nested or restricted KVM can open and still not run a guest.
                self.uses_kvm = false;
                return self.run(log, results, watcher);
            }
            Some(_) => {}
            None => self.collect(results)?,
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
                let output = Output::create(&results.join(name))?;
                io::copy(&mut entry, &mut output.file()).map_err(&failed)?;
                output.commit()?;
            }
        }
        Ok(())
    }
}
