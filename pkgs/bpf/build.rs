use std::{env, path::PathBuf};

fn main() {
    for input in ["changed=c", "env-changed=BPF_CLANG", "env-changed=BPF_HEADERS"] {
        println!("cargo::rerun-if-{input}");
    }
    // Debian keeps the kernel's asm/ headers by architecture.
    let headers = env::var("BPF_HEADERS").unwrap_or(format!("/usr/include/{}-linux-gnu", env::consts::ARCH));
    for name in ["containers", "feed", "filter", "tap"] {
        libbpf_cargo::SkeletonBuilder::new()
            .source(format!("c/{name}.bpf.c"))
            .clang(env::var("BPF_CLANG").unwrap_or("clang".into()))
            .clang_args(["-mcpu=v3", "-Wall", "-idirafter", &headers])
            .build_and_generate(PathBuf::from(env::var_os("OUT_DIR").unwrap()).join(format!("{name}.rs")))
            .unwrap();
    }
}
