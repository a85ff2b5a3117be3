//! What the WAN lets a tunnel send: the congestion ceiling and the path's MTU.

pub mod cause;
pub mod ceiling;
pub mod drain;
pub mod governor;
pub mod listener;
pub mod loss;
pub mod mtu;
pub mod options;

/// What a peer's cells show it to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PeerKind {
    /// No cell has come.
    #[default]
    Unknown,
    /// It sends no reports, as Linux does.
    Plain,
    Unshaped,
    Reporting,
}
