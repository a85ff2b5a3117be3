//! Kinds of program that libbpf does not know by their section.

use crate::link;
use libbpf_rs::{AsRawLibbpf, OpenProgramMut, libbpf_sys as sys};
use std::{io, os::fd::FromRawFd, os::fd::OwnedFd, ptr::null};

/// Loads a program that reads one word of its context. It fails with `InvalidInput` if the kernel lacks the kind
/// or the hook, and with `PermissionDenied` if it lacks the word.
pub fn probe(kind: u32, hook: u32, offset: i16) -> io::Result<()> {
    // r0 = *(u32 *)(r1 + offset); r0 = 1; exit
    let mut code = [(0x61, offset, 0), (0xb7, 0, 1), (0x95, 0, 0)].map(|(code, off, imm)| sys::bpf_insn {
        code,
        off,
        imm,
        ..Default::default()
    });
    code[0].set_src_reg(1);
    let mut options = sys::bpf_prog_load_opts {
        sz: size_of::<sys::bpf_prog_load_opts>() as _,
        expected_attach_type: hook,
        ..Default::default()
    };
    // SAFETY: the code, the string and the options are live, and the descriptor is new.
    unsafe {
        let program = sys::bpf_prog_load(kind, null(), c"GPL".as_ptr(), code.as_ptr(), 3, &mut options);
        link::checked(program).map(|program| drop(OwnedFd::from_raw_fd(program)))
    }
}

pub fn set_kind(program: &mut OpenProgramMut, kind: u32, hook: u32) {
    let raw = program.as_libbpf_object().as_ptr();
    // SAFETY: the program belongs to an object that is open, and not yet loaded.
    unsafe {
        sys::bpf_program__set_type(raw, kind);
        sys::bpf_program__set_expected_attach_type(raw, hook);
    }
}
