//! The page of `fleet --html`. It is drawn whole here; its script only opens stories and finds nodes.

mod file;
mod frame;
mod map;
mod parts;
mod story;
mod tables;
mod timeline;

pub use self::file::PageFile;
#[cfg(test)]
pub use self::frame::draw;
