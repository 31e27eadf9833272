//! Which build of the probes this kernel takes. `bpf/dialect.h` has the differences.

use aya::Btf;
use aya_obj::btf::BtfKind;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Full,
    /// For kernels without `bpf_loop`, which came in Linux 5.17.
    Basic,
}

macro_rules! objects {
    ($full:literal, $basic:literal) => {
        [aya::include_bytes_aligned!($full), aya::include_bytes_aligned!($basic)]
    };
}

#[cfg(not(target_arch = "aarch64"))]
static OBJECTS: [&[u8]; 2] =
    objects!("../../bpf/objects/x86_64-full.o", "../../bpf/objects/x86_64-basic.o");
#[cfg(target_arch = "aarch64")]
static OBJECTS: [&[u8]; 2] =
    objects!("../../bpf/objects/aarch64-full.o", "../../bpf/objects/aarch64-basic.o");

impl Dialect {
    pub fn of(btf: &Btf) -> Self {
        match btf.id_by_type_name_kind("bpf_loop", BtfKind::Func) {
            Ok(_) => Self::Full,
            Err(_) => Self::Basic,
        }
    }

    pub fn object(self) -> &'static [u8] {
        OBJECTS[self as usize]
    }

    /// Linux 5.10 counts maps and programs as locked memory, and by default allows too little.
    pub fn make_room(self) -> Option<LiftedLimit> {
        let before = (self == Self::Basic).then(|| getrlimit(Resource::Memlock))?;
        let unlimited = Rlimit { current: None, maximum: None };
        setrlimit(Resource::Memlock, unlimited).ok().map(|()| LiftedLimit(before))
    }
}

/// Puts the limit back when dropped, so that the recorded command runs as it would have.
pub struct LiftedLimit(Rlimit);

impl Drop for LiftedLimit {
    fn drop(&mut self) {
        // Lowering a limit cannot fail.
        let _ = setrlimit(Resource::Memlock, self.0);
    }
}
