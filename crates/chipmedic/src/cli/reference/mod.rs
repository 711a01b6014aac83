//! Tests that derive the reference pages, the chart's schema and the list of public names from the code.

mod commands;
mod faults;
mod pages;
mod stored;
mod surface;

use self::pages::{full_name, table};
