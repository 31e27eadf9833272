//! Says what had to come from the disk.

use super::{Analysis, Faults};
use crate::text::{bytes, plural};

impl Analysis {
    /// Sentences on what had to come from the disk: through mappings, and for buffered reads.
    pub fn caching(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let Faults { reads, bytes_read, bytes_read_around, .. } = self.faults;
        if bytes_read > 0 {
            let mut line = format!(
                "{} on mapped files missed the page cache, and read {}",
                plural(reads, "page fault"),
                bytes(bytes_read)
            );
            if bytes_read_around > bytes_read / 2 {
                line +=
                    &format!("; {} of that was the kernel's read-around", bytes(bytes_read_around));
            }
            lines.push(line);
        }
        // Faults that hit are never seen, so where faults do nearly all the reading no share speaks for it.
        if bytes_read <= self.totals.bytes_read / 10 * 9
            && let Some(share) = self.cache_hit_share()
        {
            let mut line = format!("the page cache served {:.1}% of buffered reads", share * 100.0);
            if let Some(before) = self.header.recorded.as_ref().and_then(|own| own.cache_hit_share)
            {
                line += &format!(", against {:.1}% as recorded", before * 100.0);
            }
            lines.push(line);
        }
        lines
    }
}
