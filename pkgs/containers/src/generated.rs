//! The eBPF programs, with the types and the numbers of their C.

use types::constant;

vpnguard_bpf::skeleton!(
    address,
    backends,
    caller,
    container,
    facts,
    fence,
    membership,
    node,
    page,
    peer,
    ports,
    publication,
    rules,
    service,
    talks
);

pub const SLOT_BITS: u32 = constant::SLOT_BITS.0;
pub const GATEWAY: u32 = constant::GATEWAY.0;
pub const LOOPBACKS: u32 = constant::LOOPBACKS.0;
pub const LOOPBACK_BITS: u32 = constant::LOOPBACK_BITS.0;
pub const FIRST_PORT: u32 = constant::FIRST_PORT.0;
pub const ALIASES: usize = constant::ALIASES.0 as usize;
pub const MAX_LEVELS: usize = constant::LEVELS.0 as usize;
pub const MAX_RULES: usize = constant::MAX_RULES.0 as usize;
pub const MAX_BACKENDS: usize = constant::MAX_BACKENDS.0 as usize;
pub const MAX_FRONTENDS: usize = constant::MAX_FRONTENDS.0 as usize;
pub const MAX_PERMITS: usize = constant::MAX_PERMITS.0 as usize;
pub const MAX_TRACKED: u32 = constant::MAX_TRACKED.0;
pub const GUARDED: usize = constant::GUARDED.0 as usize;
pub const MAX_REQUEST: usize = constant::MAX_REQUEST.0 as usize;
pub const MAX_ID: usize = constant::ID_SIZE.0 as usize - 1;
pub const MAX_PATH: usize = constant::PATH_SIZE.0 as usize - 1;
