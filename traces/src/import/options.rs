//! What can be imported, and how.

/// A format that can be imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// fio's iolog, version 2 or 3.
    Fio,
    /// blktrace's binary files, versions 7 and 8.
    Blktrace,
    /// blkparse's text.
    Blkparse,
    /// The MSR Cambridge traces.
    Msr,
    /// The Alibaba block traces.
    Alibaba,
    /// The Tencent CBS traces.
    Tencent,
    /// The Storage Performance Council's format.
    Spc,
    /// iotape's own CSV.
    Csv,
    /// The block layer's tracepoints, as ftrace, `trace-cmd report` and `perf script` print them.
    Ftrace,
    /// The output of biosnoop, from BCC or libbpf-tools.
    Biosnoop,
    /// fio's log of each request's latency.
    FioLatency,
    /// DiskSim's ASCII format, in milliseconds.
    Disksim,
    /// MQSim's, which is DiskSim's in nanoseconds.
    Mqsim,
    /// The SYSTOR '17 traces.
    Systor,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it holds the block layer's events, and not whole requests.
    pub(super) fn has_events(self) -> bool {
        matches!(self, Self::Blktrace | Self::Blkparse | Self::Ftrace)
    }

    /// Whether a request is written down when it ends, with that time.
    pub(super) fn is_dated_at_end(self) -> bool {
        matches!(self, Self::Biosnoop | Self::FioLatency)
    }

    pub(super) fn list() -> String {
        Self::ALL.iter().map(|format| format.name()).collect::<Vec<_>>().join(", ")
    }
}

/// Which of a block capture's events are its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Events {
    /// As they were queued; or as they were issued, in a capture that has nothing else.
    #[default]
    Queue,
    /// As they went to the driver.
    Issue,
}

/// What several logs in one iolog are. Nothing in the file tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Logs {
    /// Runs, each of which began when the one before had ended.
    Runs,
    /// Jobs, which all began together.
    Jobs,
}

/// How to import.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The format, if it is not to be told from the content.
    pub format: Option<Format>,
    /// Leaves out and counts what cannot be read, instead of failing.
    pub skip_bad: bool,
    /// Which of a block capture's events are its requests.
    pub events: Events,
    /// The bytes in a block of an SPC trace, which does not say.
    pub block_size: u64,
    /// What several logs in one iolog are. If this is not said they are runs, with a warning.
    pub logs: Option<Logs>,
}

impl Default for Options {
    fn default() -> Self {
        Self { format: None, skip_bad: false, events: Events::Queue, block_size: 512, logs: None }
    }
}
