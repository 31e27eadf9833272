//! The terminal. Each frame is drawn over the last, and the last of all stays.

use std::io::stdin;

use ::console::Term;
use iotape_traces::text;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

pub struct Screen {
    term: Term,
    /// The keyboard's former settings, if its keys are read.
    keyboard: Option<Termios>,
}

/// Has keys come one by one, unseen. A job in the background would be stopped for trying.
fn take_keyboard() -> Option<Termios> {
    termios::tcgetpgrp(stdin()).ok().filter(|&group| group == rustix::process::getpgrp())?;
    let former = termios::tcgetattr(stdin()).ok()?;
    let mut settings = former.clone();
    settings.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
    settings.special_codes[SpecialCodeIndex::VMIN] = 0;
    settings.special_codes[SpecialCodeIndex::VTIME] = 0;
    termios::tcsetattr(stdin(), OptionalActions::Now, &settings).ok().map(|()| former)
}

impl Screen {
    pub fn open(is_wanted: bool) -> Option<Self> {
        let term = Term::stdout();
        (is_wanted && term.is_term() && !::console::is_dumb()).then(|| {
            // What was on the screen goes into its history.
            _ = term.write_str(&"\n".repeat(term.size().0.into()));
            Self { term, keyboard: take_keyboard() }
        })
    }

    pub fn is_quit(&self) -> bool {
        let is_pressed = || {
            let mut key = [0];
            // After Ctrl-Z a shell puts its own settings back, and a read would wait.
            rustix::io::ioctl_fionread(stdin()).is_ok_and(|waiting| waiting > 0)
                && rustix::io::read(stdin(), &mut key).is_ok()
                && key == *b"q"
        };
        self.keyboard.is_some() && is_pressed()
    }

    /// `page` is told how many rows it has.
    pub fn frame(&self, page: impl FnOnce(usize) -> Vec<String>) -> String {
        let (rows, columns) = self.term.size();
        let rows = usize::from(rows).saturating_sub(1);
        let draw = |line: &String| {
            let line = text::printable(line);
            format!("{CLEAR_LINE}{}\n", ::console::truncate_str(&line, columns.into(), "…"))
        };
        format!("{HOME}{}{CLEAR_BELOW}", String::from_iter(page(rows).iter().take(rows).map(draw)))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if let Some(former) = &self.keyboard {
            _ = termios::tcsetattr(stdin(), OptionalActions::Flush, former);
        }
    }
}
