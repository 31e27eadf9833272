//! Samples what goes on about the requests: the disks' load, and the kernel's own counts.

use iotape_traces::{Disk, DiskMeter, Event, IoCounts, Result, Sink, Unseen};

use crate::pairing::Ledger;
use crate::probes::Probes;
use crate::wire::Source;

pub struct Surroundings {
    meter: DiskMeter,
    /// The devices that recorded files have been on.
    pub devices: Vec<(u32, u32)>,
    /// The bytes read and written at the last sample, if there has been one.
    counted: Option<[u64; 2]>,
    /// The likeliest cause of unseen I/O that shows no other.
    usual_cause: &'static str,
    records_uring: bool,
}

impl Surroundings {
    pub fn start(now_ns: u64, probes: &Probes, async_only: bool) -> Self {
        let mut meter = DiskMeter::start(now_ns);
        for disk in &probes.watch.disks {
            meter.watch(disk.numbers[0], vec![disk.clone()]);
        }
        let usual_cause = match (async_only, probes.hooks.faults.is_some()) {
            (true, _) => "synchronous calls and mapped files, which were left out on request",
            (false, false) => "mapped files, whose probes were refused",
            (false, true) => "calls that are not recorded, such as an ioctl or a change to folders",
        };
        let records_uring = probes.hooks.names.contains(&"io_uring_complete");
        Self { meter, devices: Vec::new(), counted: None, usual_cause, records_uring }
    }

    pub fn sample(
        &mut self,
        now_ns: u64,
        probes: &Probes,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        for device in ledger.files.new_devices.drain(..) {
            if !self.devices.contains(&device) {
                self.devices.push(device);
                self.meter.watch(device, Disk::under(device));
            }
        }
        let [earlier, mut latest] = self.meter.sample(now_ns);
        probes.tallies.complete(&mut latest, &probes.watch.disks);
        if probes.hooks.sees_wake_ups {
            latest.counts = self.counts(probes.rings.counted(), ledger);
        }
        let samples = [earlier, latest].into_iter().filter(|sample| !sample.is_empty());
        samples.map(Event::Load).try_for_each(|event| sink.event(event))
    }

    /// `None` if nothing has changed since an earlier sample.
    fn counts(&mut self, now: [u64; 2], ledger: &mut Ledger) -> Option<IoCounts> {
        let before = self.counted.replace(now);
        let mut counts = IoCounts::default();
        counts.bytes_read = now[0] - before.unwrap_or_default()[0];
        counts.bytes_written = now[1] - before.unwrap_or_default()[1];
        for (source, [read, written]) in std::mem::take(&mut ledger.unseen) {
            let mut unseen = Unseen::default();
            unseen.cause = self.cause(source).into();
            unseen.bytes_read = read;
            unseen.bytes_written = written;
            counts.unseen.push(unseen);
        }
        (before.is_none() || counts != IoCounts::default()).then_some(counts)
    }

    fn cause(&self, source: Source) -> &'static str {
        match source {
            Source::Recorded | Source::Elsewhere => self.usual_cause,
            Source::Compat => "the system calls of a 32-bit program",
            Source::Populating => {
                "mappings that were filled at once, by MAP_POPULATE, madvise or mlock"
            }
            Source::Lookups => "looking up names and reading folders",
            Source::Swap => "pages coming back from swap",
            Source::Uring if self.records_uring => "splices made through io_uring",
            Source::Uring => "io_uring, which cannot be recorded on this kernel",
        }
    }
}
