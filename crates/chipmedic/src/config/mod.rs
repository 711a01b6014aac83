//! The configuration file as a whole: the list of its sections, its grades, and reloading it.
//! It uses `backends`. Each section's type is in the crate that owns it.

mod effective;
mod general;
mod grades;
mod loaded;
mod reload;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub use self::loaded::sections;
pub use self::{
    effective::Effective,
    general::{General, KernelLogSection, LISTEN},
    loaded::{Loaded, tables, usual_file},
    reload::Reloader,
};
