//! Watches and resets NPUs through libdcmi, in either generation of its interface, and watches an A3's switch
//! chips through `liblingqu-dcmi`. It may use `fabric` and `switches`.

mod abi;
mod boards;
mod chip;
mod connection;
mod describe;
mod die_policy;
mod inbox;
mod library;
mod lingqu;
mod link;
mod listing;
mod locate;
mod probe_state;
mod processes;
mod repairer;
mod reporter;
mod settings;
mod splitter;
mod switch_watcher;
mod watcher;

pub use boards::SHEET;
pub use die_policy::DiePolicy;
pub use library::SymbolTable;
pub use repairer::Repairer;
pub use settings::Settings;
pub use splitter::Splitter;
pub use switch_watcher::SwitchWatcher;
pub use watcher::Watcher;

/// Sends a message to the agent.
type Tell<'a> = &'a mut dyn FnMut(chipmedic_core::ProbeMessage);

/// Tells the agent which driver call comes next, which starts that call's deadline.
fn announce(tell: Tell, stage: &str) {
    tell(chipmedic_core::ProbeMessage::Calling(stage.to_owned()));
}
