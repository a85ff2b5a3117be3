//! One binary for all of these tests, since linking takes longer than running them.

mod clock;
mod firewall;
mod inside;
mod keys;
mod options;
