//! `doctor`: tries out what `run` would need under the same flags, and changes nothing. Each service has its own
//! checks. It uses `run` and `check`.

mod examine;
mod node;
mod state;

pub use self::examine::{Args, main};
