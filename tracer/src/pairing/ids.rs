//! Numbers for things that come and go. One that lies idle for a whole era is handed out again.

#[derive(Clone, Copy, PartialEq)]
enum State {
    Used,
    Idle,
    Free,
}

#[derive(Default)]
pub struct Ids {
    states: Vec<State>,
    /// The lowest is last.
    free: Vec<u32>,
}

impl Ids {
    pub fn take(&mut self) -> u32 {
        let id = self.free.pop().unwrap_or(self.states.len() as u32);
        put(&mut self.states, id, State::Used);
        id
    }

    #[inline]
    pub fn touch(&mut self, id: u32) {
        self.states[id as usize] = State::Used;
    }

    pub fn is_used(&self, id: u32) -> bool {
        self.states[id as usize] == State::Used
    }

    pub fn is_free(&self, id: u32) -> bool {
        self.states[id as usize] == State::Free
    }

    /// Ends an era. Whoever holds a number that is now free must let go of it.
    pub fn sweep(&mut self) {
        for state in &mut self.states {
            *state = if *state == State::Used { State::Idle } else { State::Free };
        }
        self.free = (0..self.states.len() as u32).rev().filter(|&id| self.is_free(id)).collect();
    }
}

/// Stores an item under a number that has just been taken.
pub fn put<T>(items: &mut Vec<T>, id: u32, item: T) {
    match items.get_mut(id as usize) {
        Some(old) => *old = item,
        None => items.push(item),
    }
}
