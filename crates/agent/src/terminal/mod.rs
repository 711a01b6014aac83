//! Colours, columns and line widths for what commands print. It uses no other folder.

pub mod paint;
pub mod screen;
