//! Exit codes, and a command's last words.

use std::io::ErrorKind;

use crate::{console, hints};

pub const FAILED: u8 = 2;
/// What `git bisect run` takes as "skip this one".
pub const COULD_NOT_TELL: u8 = 125;

pub const CODES: &str = "0 success; 1 a regression; 2 an error; 125 compare or kernels could not tell. \
    Once its command has started, record passes on that command's status, or exits 125 if the recording failed.";

pub fn complain(error: &anyhow::Error) {
    console::tell(format!("iotape: {}", hints::error(error)));
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(iotape_traces::Error::Io(cause)) if cause.kind() == ErrorKind::BrokenPipe)
}

pub fn code(outcome: anyhow::Result<u8>) -> u8 {
    match outcome {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            complain(&error);
            FAILED
        }
    }
}
