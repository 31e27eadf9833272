//! Reads the files in a Debian package, an rpm or a tarball.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use iotape_traces::import::decompress;

/// Is given each regular file's path and content.
type Visit<'a> = &'a mut dyn FnMut(&Path, &mut dyn Read) -> io::Result<()>;

const RPM_LEAD_BYTES: u64 = 96;

#[derive(Clone, Copy)]
pub enum Package {
    Deb,
    Rpm,
    Tar,
}

impl Package {
    /// `None` if the file is none of them.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let mut head = Vec::new();
        decompress(File::open(path)?)?.take(512).read_to_end(&mut head)?;
        Ok(match head[..] {
            _ if head.starts_with(b"!<arch>\n") => Some(Self::Deb),
            [0xed, 0xab, 0xee, 0xdb, ..] => Some(Self::Rpm),
            _ => (head.get(257..262) == Some(b"ustar")).then_some(Self::Tar),
        })
    }

    pub fn read(self, path: &Path, visit: Visit) -> io::Result<()> {
        let file = BufReader::new(File::open(path)?);
        match self {
            Self::Deb => read_deb(file, visit),
            Self::Rpm => read_rpm(file, visit),
            Self::Tar => read_tar(file, visit),
        }
    }
}

fn read_tar(stream: impl Read + Send, visit: Visit) -> io::Result<()> {
    for entry in tar::Archive::new(decompress(stream)?).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let path = entry.path()?.into_owned();
            visit(&path, &mut entry)?;
        }
    }
    Ok(())
}

fn read_deb(file: BufReader<File>, visit: Visit) -> io::Result<()> {
    let mut members = ar::Archive::new(file);
    while let Some(member) = members.next_entry().transpose()? {
        if member.header().identifier().starts_with(b"data.tar") {
            read_tar(member, visit)?;
        }
    }
    Ok(())
}

/// After the lead come the signatures, padded to eight bytes, the tags, and a compressed cpio archive.
fn read_rpm(mut file: BufReader<File>, visit: Visit) -> io::Result<()> {
    file.seek(SeekFrom::Start(RPM_LEAD_BYTES))?;
    for alignment in [8, 1] {
        let mut intro = [[0; 4]; 4];
        file.read_exact(intro.as_flattened_mut())?;
        let [_, _, entries, data_bytes] = intro.map(|word| u64::from(u32::from_be_bytes(word)));
        file.seek_relative((16 * entries + data_bytes).next_multiple_of(alignment) as i64)?;
    }
    let mut archive = decompress(file)?;
    loop {
        let mut member = cpio::NewcReader::new(archive)?;
        let entry = member.entry().clone();
        if entry.is_trailer() {
            return Ok(());
        }
        // Of several hard links, only the last has the content.
        if entry.mode() & libc::S_IFMT == libc::S_IFREG && entry.file_size() > 0 {
            visit(entry.name().as_ref(), &mut member)?;
        }
        archive = member.finish()?;
    }
}
