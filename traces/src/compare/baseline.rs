//! One side of a comparison, small enough to keep beside a program's source.

use std::io::Read;

use serde::{Deserialize, Serialize};

use super::run::Run;
use crate::stats::Analysis;
use crate::{Error, Result};

const VERSION: u32 = 1;
const MOST_BYTES: u64 = 8 << 20;

/// All that a comparison needs of some runs: a kilobyte or two for each, with no file's name in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Baseline {
    /// The version of this layout. Its name tells the file from any other JSON.
    iotape_baseline: u32,
    /// Where and how the runs were made.
    pub description: String,
    /// The part of each trace that was read, in its maker's words.
    pub view: String,
    /// The runs.
    pub runs: Vec<Run>,
}

impl Default for Baseline {
    fn default() -> Self {
        Self {
            iotape_baseline: VERSION,
            description: String::new(),
            view: String::new(),
            runs: Vec::new(),
        }
    }
}

impl Baseline {
    /// Adds a run.
    pub fn add(&mut self, analysis: &Analysis) {
        self.description = analysis.description().join(" · ");
        self.runs.push(analysis.into());
    }

    /// Reads one that was serialized as JSON.
    pub fn read(input: impl Read) -> Result<Self> {
        let mut text = String::new();
        encoding_rs_io::DecodeReaderBytes::new(input.take(MOST_BYTES)).read_to_string(&mut text)?;
        let invalid = |why: String| Error::NotBaseline(why);
        let read: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| invalid(crate::text::shortened(&error.to_string(), 120)))?;
        match read.iotape_baseline {
            VERSION => Ok(read),
            other => {
                Err(invalid(format!("its version is {other}, and this release knows {VERSION}")))
            }
        }
    }
}
