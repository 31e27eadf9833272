//! What a causal replay stands in for beside the requests: a server's clients and logs, and the CPUs.

use iotape_traces::graph::Profile;
use iotape_traces::{Note, NoteKind, ReplaySettings};

use super::usage::Usage;
use crate::{Clients, Error, Options, Pace};

/// A thread's work for queries is spent on one of this many threads for each CPU, and no more than the second.
const BURNERS_A_CPU: usize = 4;
const MOST_BURNERS: usize = 64;

#[derive(Clone)]
pub struct Application {
    /// The trace's, as the options have changed it.
    pub profile: Profile,
    pub load: f64,
    /// How many CPUs it has, if it could run short of them.
    pub cpus: Option<u32>,
    /// The threads that sync its logs, and those that work for its queries.
    pub lanes: usize,
    pub burners: usize,
}

impl Application {
    /// `None` if rows and their dependencies are all that the run needs.
    pub fn of(usage: &Usage, options: &Options, threads: usize) -> Result<Option<Self>, Error> {
        if options.pace != Pace::Causal || options.speed != 1.0 {
            return Ok(None);
        }
        let mut profile = usage.profile.clone();
        match &mut profile.clients {
            Some(clients) if options.clients != Clients::Auto => {
                clients.are_paced = options.clients == Clients::Paced;
                clients.is_guess = false;
            }
            Some(clients) if options.load != 1.0 && !clients.are_paced => {
                return Err(Error::ClientsWait);
            }
            None if options.load != 1.0 || options.clients == Clients::Paced => {
                return Err(Error::NoQueries);
            }
            _ => {}
        }
        if options.cpus.is_some() && profile.cpus.is_none() {
            return Err(Error::NoCpuTimes);
        }
        let is_server = profile.clients.is_some();
        let had = profile.cpus.map(|cpus| cpus.count);
        let fewest = had.map(|had| had.min(options.cpus.unwrap_or(had)));
        let can_run_short = is_server || fewest.is_some_and(|cpus| threads > cpus as usize);
        if !can_run_short {
            return Ok(None);
        }
        let cpus = options.cpus.or(had);
        let burners = if is_server { cpus.unwrap_or(0) as usize * BURNERS_A_CPU } else { 0 };
        let burners = burners.min(MOST_BURNERS);
        Ok(Some(Self { lanes: profile.lanes(), burners, cpus, load: options.load, profile }))
    }

    /// The threads that it adds to the workers.
    pub fn stations(&self) -> usize {
        self.lanes + self.burners + 1
    }

    pub fn describe(&self, settings: &mut ReplaySettings) {
        settings.cpus = self.cpus;
        if let Some(clients) = self.profile.clients {
            let manner = if clients.are_paced { Clients::Paced } else { Clients::Waiting };
            settings.clients = Some(manner.to_string());
            settings.load = clients.are_paced.then_some(self.load);
        }
    }

    pub fn notes(&self) -> Option<Note> {
        self.profile.clients.filter(|clients| clients.is_guess).map(|clients| {
            let taken_as = if clients.are_paced { Clients::Paced } else { Clients::Waiting };
            NoteKind::ClientsGuessed { taken_as: taken_as.to_string() }.into()
        })
    }
}
