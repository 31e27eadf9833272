//! Tells a kernel image by its header.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use iotape_traces::import::decompress;

use crate::lab::guest::processor::Processor;

/// x86's setup code, which holds the version, has at most 64 sectors.
const HEAD_BYTES: u64 = 64 << 10;
const LARGEST_IMAGE: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub struct Image {
    pub path: PathBuf,
    pub processor: Processor,
    /// As `uname -r` prints it. An ELF image does not say.
    pub release: Option<String>,
}

fn first_word(text: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(text.split(|byte| b" \0".contains(byte)).next()?).into())
}

/// See `Documentation/arch/x86/boot.rst` in the kernel.
fn x86_release(head: &[u8]) -> Option<String> {
    let pointer = u16::from_le_bytes(*head.get(0x20e..)?.first_chunk()?);
    first_word(head.get(0x200 + usize::from(pointer)..).filter(|_| pointer != 0)?)
}

/// Arm's header has none, so it is taken from the banner.
fn arm_release(image: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    let is_banner = |text: &[u8]| text.starts_with(BANNER) && text[BANNER.len()].is_ascii_digit();
    first_word(&image[image.windows(BANNER.len() + 1).position(is_banner)? + BANNER.len()..])
}

/// A program too is ELF, but is loaded low.
fn is_vmlinux(head: &[u8]) -> bool {
    let word = |at: usize| Some(u64::from_le_bytes(*head.get(at..)?.first_chunk()?));
    let first_address = word(0x20).and_then(|table| word((table as usize).checked_add(0x10)?));
    Processor::of_elf(head) == Some(Processor::X86_64)
        && first_address.is_some_and(|address| address >> 63 == 1)
}

/// The image as QEMU takes it. Arm's may be compressed, and then be inside an EFI program too.
pub fn unpacked(path: &Path) -> io::Result<impl Read + use<>> {
    let (mut file, mut head) = (File::open(path)?, Vec::new());
    file.by_ref().take(16).read_to_end(&mut head)?;
    let [start, length] = match head.as_chunks::<4>().0 {
        &[[b'M', b'Z', ..], [b'z', b'i', b'm', b'g'], start, length] => {
            [start, length].map(|word| u32::from_le_bytes(word).into())
        }
        _ => [0, u64::MAX],
    };
    file.seek(SeekFrom::Start(start))?;
    decompress(file.take(length))
}

/// The code that a bzImage unpacks as it boots. `None` if it is damaged, or in a rarer compression.
fn x86_payload(image: &[u8]) -> Option<Vec<u8>> {
    let word = |bytes: &[u8]| Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize);
    let start = (usize::from(*image.get(0x1f1)?) + 1) * 512 + word(image.get(0x248..)?)?;
    let payload = image.get(start..start + word(image.get(0x24c..)?)?)?;
    let mut code = Vec::new();
    let decoder = match payload {
        [0x02, 0x21, 0x4c, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(payload)),
        _ => decompress(payload).ok()?,
    };
    // Its length follows it, which a decoder takes for damage.
    let _ = decoder.take(LARGEST_IMAGE).read_to_end(&mut code);
    (code.len() == word(payload.last_chunk::<4>()?)?).then_some(code)
}

impl Image {
    /// Whether its code holds `text`, if that can be told.
    pub fn mentions(&self, text: &str) -> Option<bool> {
        let mut code = Vec::new();
        unpacked(&self.path).ok()?.take(LARGEST_IMAGE).read_to_end(&mut code).ok()?;
        if code.get(0x202..0x206) == Some(b"HdrS") {
            code = x86_payload(&code)?;
        }
        Some(memchr::memmem::find(&code, text.as_bytes()).is_some())
    }

    /// `None` unless the file is a kernel that a guest can have.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let (mut image, mut head) = (unpacked(path)?, Vec::new());
        image.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let (processor, release) = if head.get(0x202..0x206) == Some(b"HdrS") {
            (Processor::X86_64, x86_release(&head))
        } else if is_vmlinux(&head) {
            (Processor::X86_64, None)
        } else if head.get(0x38..0x3c) == Some(b"ARM\x64") {
            image.take(LARGEST_IMAGE).read_to_end(&mut head)?;
            (Processor::Aarch64, arm_release(&head))
        } else {
            return Ok(None);
        };
        Ok(Some(Self { path: path.canonicalize()?, processor, release }))
    }
}
