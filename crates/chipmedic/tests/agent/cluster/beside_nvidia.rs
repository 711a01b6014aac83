//! GPUs that another plugin offers, so that only a taint keeps pods off them.
