//! Files that are open only while they are needed: those that a run creates, renames or unlinks, and
//! all of them if there are more than the process may have open.
//!
//! Threads may come to a file in another order than they were recorded in. Whoever finds it missing
//! makes it, and one that loses its name stays open for the requests still to come; or, where descriptors
//! are short, keeps a spare link. Every name is a number in the scratch folder.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use iotape_traces::Op;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::open_file::OpenFile;
use crate::Error;
use crate::clock::count_syscall;
use crate::error::Doing;
use crate::scratch::{Scratch, Source};

/// One file.
struct Life {
    /// `None` before it is made, and after it has lost its name.
    path: Option<PathBuf>,
    /// What it can still be opened by after that.
    spare_link: Option<PathBuf>,
    /// Each way in which it is opened.
    views: Vec<(Source, Option<Arc<OpenFile>>)>,
    /// Its requests that have yet to take a descriptor.
    uses_left: u64,
    is_unnamed: bool,
    /// Whether a thread has had to make it before its create came.
    was_made_early: bool,
}

/// A file, and one of the ways in which it is opened.
#[derive(Clone, Copy)]
pub struct View {
    life: u32,
    way: u32,
}

#[derive(Default)]
pub struct Lives {
    folder: PathBuf,
    lives: Vec<Mutex<Life>>,
    by_target: FxHashMap<usize, usize>,
    pub most_open: usize,
    open: AtomicUsize,
    oldest_first: Mutex<VecDeque<View>>,
    names_given: AtomicU64,
    pub openings: AtomicU64,
    pub evictions: AtomicU64,
}

/// Makes a system call that gives 0 or a negated `errno`, and times it as a request.
pub type Timed<'a> = &'a mut dyn FnMut(&mut dyn FnMut() -> i64);

fn outcome(result: rustix::io::Result<()>) -> i64 {
    count_syscall();
    result.map_or_else(|error| -i64::from(error.raw_os_error()), |()| 0)
}

impl Lives {
    pub fn new(folder: Option<&Path>) -> Self {
        Self { folder: folder.map(Into::into).unwrap_or_default(), ..Self::default() }
    }

    pub fn add(&mut self, source: Source, scratch: &Scratch) -> View {
        let target = &scratch.layout.targets[source.target];
        let life = *self.by_target.entry(source.target).or_insert(self.lives.len());
        if life == self.lives.len() {
            let path = (!target.is_born).then(|| scratch.path(source.target));
            self.lives.push(Mutex::new(Life {
                path,
                spare_link: None,
                views: Vec::new(),
                uses_left: target.used.uses,
                is_unnamed: target.is_unnamed,
                was_made_early: false,
            }));
        }
        let views = &mut self.lives[life].get_mut().views;
        views.push((source, None));
        View { life: life as u32, way: views.len() as u32 - 1 }
    }

    fn fresh_name(&self, target: usize) -> PathBuf {
        self.folder.join(format!("{target}.{}", self.names_given.fetch_add(1, Relaxed)))
    }

    /// Its name. If it has none, it is made, outside any request's time.
    fn present(&self, life: &mut Life) -> Result<PathBuf, Error> {
        if let Some(path) = &life.path {
            return Ok(path.clone());
        }
        let source = life.views[0].0;
        let path = self.fresh_name(source.target);
        source.create(&path).doing(format_args!("make {path:?}"))?;
        life.was_made_early = true;
        Ok(life.path.insert(path).clone())
    }

    fn keep(&self, life: &mut Life, view: View, file: std::fs::File) -> Arc<OpenFile> {
        let (source, kept) = &mut life.views[view.way as usize];
        if kept.is_none() {
            self.open.fetch_add(1, Relaxed);
            self.oldest_first.lock().push_back(view);
        }
        Arc::clone(kept.insert(Arc::new(OpenFile::new(file, *source))))
    }

    fn open(&self, life: &mut Life, view: View) -> Result<Arc<OpenFile>, Error> {
        let (source, kept) = &life.views[view.way as usize];
        if let Some(file) = kept {
            return Ok(Arc::clone(file));
        }
        let source = *source;
        self.make_room();
        let path = life.spare_link.clone().map_or_else(|| self.present(life), Ok)?;
        let file = source.open(&path)?;
        self.openings.fetch_add(1, Relaxed);
        Ok(self.keep(life, view, file))
    }

    /// Closes the oldest file that is idle and can be opened again, if too many are open.
    fn make_room(&self) {
        let mut oldest_first = self.oldest_first.lock();
        for _ in 0..oldest_first.len() {
            if self.open.load(Relaxed) < self.most_open {
                return;
            }
            let Some(view) = oldest_first.pop_front() else { return };
            let Some(mut life) = self.lives[view.life as usize].try_lock() else {
                oldest_first.push_back(view);
                continue;
            };
            let has_name = life.path.is_some() || life.spare_link.is_some();
            let kept = &mut life.views[view.way as usize].1;
            if kept.take_if(|file| has_name && Arc::strong_count(file) == 1).is_some() {
                self.open.fetch_sub(1, Relaxed);
                self.evictions.fetch_add(1, Relaxed);
            } else if kept.is_some() {
                oldest_first.push_back(view);
            }
        }
    }

    fn close_if_done(&self, life: &mut Life) {
        if life.uses_left == 0 {
            let closed = life.views.iter_mut().filter_map(|(_, kept)| kept.take()).count();
            self.open.fetch_sub(closed, Relaxed);
            if let Some(link) = life.spare_link.take() {
                // If it stays, it goes with the folder.
                let _ = std::fs::remove_file(link);
            }
        }
    }

    /// A descriptor for one request.
    pub fn hold(&self, view: View) -> Result<Arc<OpenFile>, Error> {
        let life = &mut *self.lives[view.life as usize].lock();
        let file = self.open(life, view)?;
        life.uses_left = life.uses_left.saturating_sub(1);
        self.close_if_done(life);
        Ok(file)
    }

    /// Some requests are to be made in place of another number of recorded ones.
    pub fn replace_uses(&self, view: View, recorded: u64, made: u64) {
        let life = &mut *self.lives[view.life as usize].lock();
        life.uses_left = life.uses_left.saturating_sub(recorded) + made;
    }

    /// Takes a file's name from it, for the caller to unlink or to give to another.
    fn take_name(&self, index: usize, life: &mut Life) -> Result<PathBuf, Error> {
        let path = self.present(life)?;
        if life.uses_left > 0
            && life.spare_link.is_none()
            && self.open.load(Relaxed) >= self.most_open / 2
        {
            let link = self.fresh_name(life.views[0].0.target);
            life.spare_link = std::fs::hard_link(&path, &link).is_ok().then_some(link);
        }
        let still_needed =
            if life.uses_left > 0 && life.spare_link.is_none() { life.views.len() } else { 0 };
        for way in 0..still_needed as u32 {
            self.open(life, View { life: index as u32, way })?;
        }
        life.path = None;
        Ok(path)
    }

    /// Creates, renames or unlinks a file. A rename takes the name of the target `replaced`.
    pub fn change(
        &self,
        op: Op,
        view: View,
        replaced: Option<usize>,
        timed: Timed,
    ) -> Result<(), Error> {
        let mut new_name = None;
        if let Some(&loser) = replaced.and_then(|target| self.by_target.get(&target)) {
            new_name = Some(self.take_name(loser, &mut self.lives[loser].lock())?);
        }
        let life = &mut *self.lives[view.life as usize].lock();
        let source = life.views[view.way as usize].0;
        match op {
            Op::Create => {
                self.make_room();
                let path = life.path.clone().unwrap_or_else(|| self.fresh_name(source.target));
                let mut made = None;
                timed(&mut || outcome(source.create(&path).map(|file| made = Some(file))));
                let Some(file) = made else { return Ok(()) };
                let is_gone_already =
                    std::mem::take(&mut life.was_made_early) && life.path.is_none();
                if !is_gone_already {
                    life.path = Some(path.clone());
                    self.keep(life, view, file);
                    self.close_if_done(life);
                    if !life.is_unnamed {
                        return Ok(());
                    }
                    self.take_name(view.life as usize, life)?;
                }
                std::fs::remove_file(&path).doing(format_args!("remove {path:?}"))?;
            }
            Op::Rename => {
                let from = self.present(life)?;
                let to = new_name.unwrap_or_else(|| self.fresh_name(source.target));
                timed(&mut || {
                    outcome(rustix::fs::rename(&from, &to).map(|()| life.path = Some(to.clone())))
                });
            }
            _ => {
                let path = self.take_name(view.life as usize, life)?;
                timed(&mut || outcome(rustix::fs::unlink(&path)));
            }
        }
        Ok(())
    }
}
