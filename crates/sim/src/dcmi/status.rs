//! DCMI's return codes.

use crate::error::Error;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Failure {
    BadArgument = -8001,
    Internal = -8005,
    BadDeviceId = -8007,
    NoSuchDevice = -8008,
    Ioctl = -8009,
    NotReady = -8012,
    Busy = -8020,
    NoSuchConfiguration = -8023,
    Unsupported = -8255,
}

impl From<Error> for Failure {
    fn from(_: Error) -> Self {
        Self::Internal
    }
}
