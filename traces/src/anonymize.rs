//! What an anonymized copy keeps. Each entry is built afresh from the fields that are named here, so
//! a new field does not compile until somebody has decided on it.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::{Device, File, Header, Host, Identity, LoadSample, Modelled, Thread, patterns};

/// Numbers values from 1, in the order that they are first seen.
fn alias<T: Hash + Eq>(aliases: &mut FxHashMap<T, u32>, value: T) -> u32 {
    let next = aliases.len() as u32 + 1;
    *aliases.entry(value).or_insert(next)
}

#[derive(Default)]
pub struct Aliases {
    keeps_suffixes: bool,
    keeps_roles: bool,
    paths: FxHashMap<String, u32>,
    containers: FxHashMap<String, u32>,
    inodes: FxHashMap<(u64, u32), u32>,
    tasks: FxHashMap<u32, u32>,
}

impl Aliases {
    pub fn keeping(keeps_suffixes: bool, keeps_roles: bool) -> Self {
        Self { keeps_suffixes, keeps_roles, ..Self::default() }
    }

    pub fn file(&mut self, file: &File) -> File {
        let container = file.container.clone().map(|name| self.container(name));
        let identity = |own: Identity| Identity {
            device: own.device,
            inode: alias(&mut self.inodes, (own.inode, own.generation)).into(),
            generation: 0,
        };
        let mut path = format!("file{}", alias(&mut self.paths, file.path.clone()));
        if self.keeps_suffixes {
            path.extend(patterns::suffix(&file.path));
        }
        File {
            path,
            identity: file.identity.map(identity),
            open_flags: file.open_flags,
            size: file.size,
            filesystem: file.filesystem.clone(),
            container,
            block_device: file.block_device,
            deleted: file.deleted,
        }
    }

    fn container(&mut self, name: String) -> String {
        format!("container{}", alias(&mut self.containers, name))
    }

    pub fn thread(&mut self, thread: &Thread) -> Thread {
        Thread {
            pid: thread.pid.map(|pid| alias(&mut self.tasks, pid)),
            tid: thread.tid.map(|tid| alias(&mut self.tasks, tid)),
            name: if self.keeps_roles { patterns::role(&thread.name) } else { String::new() },
            container: thread.container.clone().map(|name| self.container(name)),
        }
    }
}

pub fn load(sample: LoadSample) -> LoadSample {
    LoadSample {
        start_ns: sample.start_ns,
        end_ns: sample.end_ns,
        devices: sample.devices,
        neighbours: Vec::new(),
        counts: sample.counts,
        limits: sample.limits,
    }
}

pub fn header(header: Header) -> Header {
    Header {
        origin: header.origin,
        iotape: header.iotape,
        started_unix_ns: None,
        started_monotonic_ns: None,
        host: host(header.host),
        command: Vec::new(),
        probes: header.probes,
        replay: header.replay,
        model: header.model.map(|model| Modelled { disk: "a model".into(), ..model }),
        untimed: header.untimed,
        has_wake_ups: header.has_wake_ups,
        has_turns: header.has_turns,
        has_reasons: header.has_reasons,
        probe_cost_ns: header.probe_cost_ns,
        notes: header.notes.into_iter().filter(|note| !note.private).collect(),
        recorded: header.recorded,
    }
}

fn host(host: Host) -> Host {
    let device = |device: Device| Device {
        name: device.name,
        number: device.number,
        disk: device.disk,
        model: device.model,
        scheduler: device.scheduler,
        polled: device.polled,
    };
    Host {
        name: None,
        kernel: host.kernel,
        libc: host.libc,
        cpu: host.cpu,
        cpus: host.cpus,
        emulated: host.emulated,
        counted: host.counted,
        devices: host.devices.into_iter().map(device).collect(),
    }
}
