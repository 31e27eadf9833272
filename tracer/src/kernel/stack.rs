//! Tests that the probes leave room on BPF's stack. A kernel refuses a chain of calls that needs too much.

use aya_obj::Object;
use aya_obj::generated::bpf_insn;

const KERNELS_LIMIT: usize = 512;
const ROOM: usize = 64;
/// Before Linux 6.9 the verifier counts each frame in whole units of this.
const UNIT: usize = 32;

const FRAME_POINTER: u8 = 10;
const ADD: u8 = 0x07;
const LOAD_ADDRESS: u8 = 0x18;
const CALL: u8 = 0x85;
const MOVE: u8 = 0xbf;

/// Where the function that an instruction calls, or hands to a loop, begins.
fn callee(code: &[bpf_insn], at: usize) -> Option<usize> {
    matches!((code[at].code, code[at].src_reg()), (CALL, 1) | (LOAD_ADDRESS, 4))
        .then(|| (at + 1).strict_add_signed(code[at].imm as isize))
}

fn frame_bytes(function: &[bpf_insn]) -> usize {
    let reach = |(at, own): (usize, &bpf_insn)| {
        if own.code == MOVE && own.src_reg() == FRAME_POINTER {
            let next = function[at + 1..].iter().find(|next| next.dst_reg() == own.dst_reg());
            return next.filter(|next| next.code == ADD).map_or(0, |next| -next.imm);
        }
        let is_on_stack = [own.src_reg(), own.dst_reg()].contains(&FRAME_POINTER);
        if is_on_stack { -i32::from(own.off) } else { 0 }
    };
    (function.iter().enumerate().map(reach).max().unwrap().max(1) as usize).next_multiple_of(UNIT)
}

/// The frames of the deepest chain from the function at `start`.
fn deepest(code: &[bpf_insn], starts: &[usize], start: usize) -> Vec<usize> {
    let end = starts.iter().copied().filter(|&next| next > start).min().unwrap_or(code.len());
    let chains = (start..end).filter_map(|at| callee(code, at)).map(|at| deepest(code, starts, at));
    let below = chains.max_by_key(|chain| chain.iter().sum::<usize>()).unwrap_or_default();
    [vec![frame_bytes(&code[start..end])], below].concat()
}

#[test]
fn every_probe_leaves_room_on_the_stack() {
    let mut crowded = Vec::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/bpf/objects")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "o") {
            continue;
        }
        let mut object = Object::parse(&std::fs::read(&path).unwrap()).unwrap();
        let sections = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_calls(&sections).unwrap();
        assert!(object.programs.len() > 40);
        for (name, program) in &object.programs {
            let code = &object.functions[&program.function_key()].instructions;
            let starts = Vec::from_iter((0..code.len()).filter_map(|at| callee(code, at)));
            let frames = deepest(code, &starts, 0);
            if frames.iter().sum::<usize>() > KERNELS_LIMIT - ROOM {
                crowded.push(format!("{name} of {:?}: {frames:?}", path.file_name().unwrap()));
            }
        }
    }
    assert!(crowded.is_empty(), "{crowded:#?}");
}
