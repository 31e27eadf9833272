//! Who may read a trace, and so what is made from it.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

/// Who is kept from reading some files. By default nobody is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Privacy {
    /// Bits of a file's mode.
    barred: u32,
    /// The user and group, where others are barred.
    owner: Option<(u32, u32)>,
}

impl Privacy {
    /// For the user who writes a file, and no other.
    pub const OWNER_ONLY: Self = Self { barred: GROUP | OTHERS, owner: None };

    /// That of a file. Nothing is known of what comes through a pipe, so that is private.
    pub fn of(file: &Metadata) -> Self {
        if !file.is_file() {
            return Self::OWNER_ONLY;
        }
        let unless = |readable: u32, bits: u32| if file.mode() & readable == 0 { bits } else { 0 };
        let barred = unless(0o040, GROUP) | unless(0o004, OTHERS);
        Self { barred, owner: (barred != 0).then(|| (file.uid(), file.gid())) }
    }

    /// That of several files together. One that cannot be looked at is taken to be private.
    pub(crate) fn of_paths<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Self {
        let of_path = |path: P| fs::metadata(path).map_or(Self::OWNER_ONLY, |file| Self::of(&file));
        paths.into_iter().map(of_path).fold(Self::default(), Self::and)
    }

    /// For what is made from both.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self.barred, other.barred) {
            (0, _) => other,
            (_, 0) => self,
            _ if self.owner == other.owner => Self { barred: self.barred | other.barred, ..self },
            _ => Self::OWNER_ONLY,
        }
    }

    /// The mode to create a file with, before [`hand_over`](Self::hand_over).
    pub fn mode(self) -> u32 {
        0o666 & !self.barred
    }

    /// Gives a new file to the source's owner, as root can; or else keeps out a group that is not
    /// the source's.
    pub fn hand_over(self, file: &File) -> io::Result<()> {
        let Some((user, group)) = self.owner else { return Ok(()) };
        let given =
            fchown(file, Some(user), Some(group)).or_else(|_| fchown(file, None, Some(group)));
        if given.is_ok() || self.barred & GROUP != 0 {
            return Ok(());
        }
        file.set_permissions(fs::Permissions::from_mode(file.metadata()?.mode() & !GROUP))
    }
}
