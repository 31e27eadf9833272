//! A small trace with every kind of chunk, section and column, whose numbers the fuzzer chooses.

use iotape_traces::*;
use serde_json::json;

const REQUESTS: u64 = 12;
const STEP_NS: u64 = 300_000_000;

struct Numbers<'a>(std::slice::Iter<'a, u8>);

impl Numbers<'_> {
    /// `usual`, unless the next byte asks for another size.
    fn or(&mut self, usual: u64) -> u64 {
        match self.0.next() {
            Some(byte @ 192..) => u64::MAX >> (byte - 192),
            Some(byte @ 128..) => u64::from(byte - 128),
            _ => usual,
        }
    }

    fn among<T: Copy>(&mut self, values: &[T], usual: u64) -> T {
        values[self.or(usual) as usize % values.len()]
    }

    fn work(&mut self) -> serde_json::Value {
        json!({ "requests": self.or(9), "time_ns": self.or(STEP_NS), "bytes_read": self.or(4096), "bytes_written": self.or(8192) })
    }

    fn request(&mut self, index: u64) -> Request {
        let (time, ids) = (index * STEP_NS, self.or(index) as u32);
        let mut request =
            Request::new(time, ThreadId(ids % 2), self.among(Op::ALL, index), FileId(ids / 2 % 2))
                .at(self.or(index << 12), self.or(4096));
        [request.due, request.accept, request.complete] =
            [0, 900, STEP_NS / 2].map(|usual| Some(time.saturating_add(self.or(usual))));
        (request.api, request.queue) = (self.among(Api::ALL, index), Some(QueueId(0)));
        request.flags = Flags::from_bits_retain(1 << (self.or(index + 11) % 23));
        (request.batch, request.op_flags) = (self.or(index), self.or(2) as u32);
        (request.segments, request.priority, request.reap_minimum) = (2, 4, self.or(1) as u32);
        request.block = BlockTime::new(self.or(1000), self.or(5000));
        request
    }

    /// A thread is woken to read a query, and answers it.
    fn serving(&mut self, index: u64, time: u64) -> [Event; 4] {
        let thread = ThreadId(self.or(index % 2) as u32);
        let connection = ConnectionId(self.or(index % 3) as u32);
        let waker = self.among(&[Waker::Thread(ThreadId(0)), Waker::Cpu, Waker::Timer], index);
        let mut wake_up = WakeUp::new(self.or(time), Sleeper::Thread(thread), waker);
        wake_up.asleep_since = Some(self.or(time / 2));
        let mut reading = CpuTime::new(self.or(time), thread, self.or(STEP_NS / 2));
        reading.cpus_allowed = self.or(2) as u32;
        let read = TurnKind::Read { arrived_ns: Some(self.or(time)) };
        [
            Event::WakeUp(wake_up),
            Event::CpuTime(reading),
            Event::Turn(Turn::new(self.or(time), connection, thread, read)),
            Event::Turn(Turn::new(self.or(time + 9000), connection, thread, TurnKind::Sent)),
        ]
    }

    fn stacks(&mut self, index: u64, time: u64) -> [Event; 2] {
        let thread = ThreadId(self.or(index % 2) as u32);
        let stack =
            Stack::new(vec![self.among(&["jbd2_log_wait_commit", "odd", ""], index).into()]);
        let kind = self.among(&[DelayKind::Sleep, DelayKind::IoWait, DelayKind::Reclaim], index);
        let times = self.or(time)..self.or(time + STEP_NS / 3);
        let mut delay = Delay::new(times, thread, kind, stack.clone());
        delay.is_worker = self.or(index % 4) == 3;
        let call = CallStack::new(self.or(time), thread, self.or(9000), stack);
        [Event::Delay(delay), Event::CallStack(call)]
    }

    fn beside(&mut self, id: RequestId, time: u64) -> [Event; 7] {
        let on = RequestId(id.0.saturating_sub(self.or(1)));
        let mut update = Update::reaped(
            RequestId(id.0 / 2),
            time.saturating_add(self.or(99)),
            self.or(512) as i64,
        );
        (update.offset, update.length) = (Some(self.or(0)), Some(self.or(512)));
        update.block = BlockTime::new(self.or(10), self.or(50));
        let mut extents = Extents::new(FileId(0), self.or(time));
        extents.holes.push(self.or(0)..self.or(4096));
        extents.unwritten.push(self.or(8192)..self.or(16_384));
        let bytes = |numbers: &mut Self| json!({ "name": "n", "cause": "c", "bytes_read": numbers.or(1 << 20), "bytes_written": numbers.or(1) });
        let load = json!({
            "start_ns": self.or(time),
            "end_ns": self.or(time + STEP_NS),
            "devices": [{
                "name": "sda", "holds": [[8, 0]], "busy_ns": self.or(1000), "flushes": self.or(2), "flush_ns": self.or(900), "all": self.work(),
                "shares": { "ours": self.work(), "write_back": self.work(), "others": self.work() },
            }],
            "limits": [{ "allowed": self.or(100), "used": self.or(99) }],
            "neighbours": [bytes(self)],
            "counts": { "bytes_read": self.or(1 << 20), "unseen": [bytes(self)] },
        });
        let cpu = json!({ "time_ns": self.or(time), "user_ns": self.or(time / 2), "steal_ns": self.or(0) });
        [
            Event::Dependency(Dependency::new(
                id,
                on,
                self.among(&Milestone::ALL, id.0),
                self.or(70),
            )),
            Event::Update(update),
            Event::Wait(Wait::new(
                time,
                time.saturating_add(self.or(800)),
                ThreadId(0),
                QueueId(0),
                1,
            )),
            Event::Extents(extents),
            Event::Load(serde_json::from_value(load).unwrap()),
            Event::Cpu(serde_json::from_value(cpu).unwrap()),
            Event::Gap(Gap::new(self.or(time), self.or(time), self.or(0), "lost")),
        ]
    }
}

/// What the writer refuses is left out.
pub fn trace(choices: &[u8]) -> Result<Vec<u8>> {
    let mut numbers = Numbers(choices.iter());
    let origin = numbers.among(&[Origin::Recording, Origin::Replay, Origin::Import], 0);
    let mut header = Header::new(origin);
    header.has_wake_ups = numbers.or(0) != 0;
    header.has_turns = true;
    header.has_reasons = true;
    let mut writer = Writer::new(Vec::new(), &header)?;
    for index in 0..2 {
        let file = json!({ "path": format!("/{index}"), "identity": { "device": [8, 0], "inode": 1, "generation": 0 }, "container": "c" });
        writer.add_file(serde_json::from_value(file).unwrap())?;
        writer.add_thread(Thread::new(1, index, "t"))?;
    }
    writer.add_queue(Queue::new(Api::Uring))?;
    for index in 0..REQUESTS {
        let Ok(id) = writer.request(&numbers.request(index)) else { continue };
        let events = numbers.beside(id, index * STEP_NS).into_iter();
        events.take(if index % 4 == 1 { 7 } else { 3 }).for_each(|event| drop(writer.event(event)));
        let serving = numbers.serving(index, index * STEP_NS).into_iter();
        for event in serving.chain(numbers.stacks(index, index * STEP_NS)) {
            drop(writer.event(event));
        }
        writer.advance(index * STEP_NS)?;
    }
    writer.finish(&Summary::default())
}
