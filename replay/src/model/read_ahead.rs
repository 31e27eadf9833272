//! What the kernel reads beyond what it is asked for, after `mm/readahead.c`.

use std::ops::Range;

#[derive(Clone)]
pub struct ReadAhead {
    /// How many times the disk's setting its window may be: advice makes it 0 or 2.
    pub reach: u64,
    window: Range<u64>,
    /// A read of this page starts the next window.
    marker: Option<u64>,
    /// The page after the last that was read.
    position: u64,
}

impl Default for ReadAhead {
    fn default() -> Self {
        Self { reach: 1, window: 0..0, marker: None, position: 0 }
    }
}

impl ReadAhead {
    /// Takes a read, and the first of its pages that was absent. Gives further pages to fetch.
    #[inline]
    pub fn follow(
        &mut self,
        pages: &Range<u64>,
        absent: Option<u64>,
        usual_pages: u64,
    ) -> Option<Range<u64>> {
        let position = std::mem::replace(&mut self.position, pages.end);
        let most = usual_pages * self.reach;
        let ramped =
            |size: u64, below: u64| (size * if size < most / below { 4 } else { 2 }).min(most);
        if self.marker.is_some_and(|marker| pages.contains(&marker)) {
            let start = self.window.end.max(pages.end);
            self.window = start..start + ramped(self.window.end - self.window.start, 16);
            self.marker = Some(start);
        } else {
            let first = absent?;
            let asked = pages.end - first;
            let is_sequential = first == 0 || first == position || first + 1 == position;
            if most == 0 || !is_sequential && asked <= most {
                return None;
            }
            let size = ramped(asked.next_power_of_two(), 31);
            self.window =
                if size > asked { first..first + size } else { pages.end..pages.end + size };
            self.marker = Some(pages.end);
        }
        Some(self.window.start.max(pages.end)..self.window.end).filter(|ahead| !ahead.is_empty())
    }
}
