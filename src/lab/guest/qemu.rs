//! The command lines of a guest's QEMU and of its kernel.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::machine::{Disk, EXECUTABLE, Machine};
use super::processor::Processor;
use super::{clock, counter};
use crate::lab::protocol;

pub struct Setup<'a> {
    /// It holds `kernel`, `initramfs`, `disk` and `mailbox`.
    pub folder: &'a Path,
    pub machine: &'a Machine,
    pub processor: Processor,
    pub is_emulated: bool,
    pub has_counter: bool,
}

impl Setup<'_> {
    fn kernel_line(&self) -> String {
        let machine = self.machine;
        let options = self.processor.boot_options(self.is_emulated);
        let mut line = format!("{options} loglevel=4 panic=-1 oops=panic rdinit={EXECUTABLE}");
        if self.processor == Processor::X86_64 && machine.counts_instructions {
            line += " tsc_early_khz=1000000";
        } else if self.processor == Processor::X86_64
            && self.is_emulated
            && let Some(rate) = clock::rate_option()
        {
            line += &format!(" {rate}");
        }
        if machine.counts_instructions {
            // The clock leaps while a driver that is built in waits for the host.
            line += " nvme_core.io_timeout=1000000 nvme_core.admin_timeout=1000000";
        }
        if let Disk::NullBlk(latency) = machine.disk {
            line += &format!(
                " null_blk.irqmode=2 null_blk.completion_nsec={} null_blk.gb={}",
                latency.as_nanos(),
                machine.disk_bytes.div_ceil(1 << 30)
            );
        } else if machine.memory_disk().is_some() {
            line += " null_blk.nr_devices=0";
        }
        format!("{line} {} -- {}", machine.append, protocol::INIT)
    }

    fn add_disks(&self, qemu: &mut Command) {
        let machine = self.machine;
        let allows_direct = iotape_replay::DirectIo::on(&self.folder.join("disk")).is_allowed;
        let throttle = machine
            .disk_iops
            .map_or_else(String::new, |iops| format!(",throttling.iops-total={iops}"));
        let disk =
            format!("{}{throttle},discard=unmap", if allows_direct { "none" } else { "writeback" });
        for (name, cache) in [("disk", disk.as_str()), ("mailbox", "unsafe")] {
            qemu.arg("-drive");
            qemu.arg(format!("file={name},id={name},if=none,format=raw,cache={cache}"));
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
    }

    pub fn command(&self) -> Command {
        let machine = self.machine;
        let initramfs_bytes = self.folder.join("initramfs").metadata().map_or(0, |file| file.len());
        let memory = machine.memory_bytes.unwrap_or((1 << 30) + 4 * initramfs_bytes);
        let mut qemu = Command::new(self.processor.qemu().0);
        qemu.current_dir(self.folder);
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        qemu.args(["-display", "none", "-serial", "stdio"]);
        // With a thread for each CPU, the emulator can miss the kernel patching its own code, and crash it.
        let accelerator = if self.is_emulated { "tcg,thread=single" } else { "kvm" };
        let [board, cpu] = self.processor.model(self.is_emulated);
        qemu.args(["-accel", accelerator, "-machine", board, "-cpu", cpu]);
        if machine.counts_instructions {
            qemu.args(["-icount", "shift=0,sleep=off"]);
        }
        if self.has_counter {
            qemu.args(counter::OPTION);
        }
        qemu.args(["-smp", &machine.cpus.to_string(), "-m", &format!("{}M", memory >> 20)]);
        qemu.args(["-kernel", "kernel", "-initrd", "initramfs", "-append", &self.kernel_line()]);
        self.add_disks(&mut qemu);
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
}
