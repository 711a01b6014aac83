//! DCGM's return codes (`DCGM_ST_*`).

use std::ffi::CStr;

pub const OK: i32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    BadParameter = -1,
    Generic = -3,
    NotConfigured = -5,
    NotSupported = -6,
    InitError = -7,
    Uninitialized = -10,
    Timeout = -11,
    VersionMismatch = -12,
    UnknownField = -13,
    NoData = -14,
    NotWatched = -16,
    GpuIsLost = -18,
    ConnectionNotValid = -21,
    MaxLimit = -24,
    DuplicateKey = -26,
    InsufficientSize = -31,
    ModuleNotLoaded = -33,
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// To the client, an unreadable node folder looks like an engine that cannot be reached.
impl From<crate::Error> for Failure {
    fn from(_: crate::Error) -> Self {
        Self::ConnectionNotValid
    }
}

const TEXTS: [(Failure, &CStr); 17] = [
    (Failure::BadParameter, c"Bad parameter passed to function"),
    (Failure::Generic, c"Generic unspecified error"),
    (Failure::NotConfigured, c"Setting not configured"),
    (Failure::NotSupported, c"Feature not supported"),
    (Failure::InitError, c"DCGM initialization error"),
    (Failure::Uninitialized, c"Object is in an undefined state"),
    (Failure::Timeout, c"Timeout"),
    (Failure::VersionMismatch, c"API version mismatch"),
    (Failure::UnknownField, c"Unknown field identifier"),
    (Failure::NoData, c"No data is available"),
    (Failure::NotWatched, c"Field is not being watched"),
    (Failure::GpuIsLost, c"GPU is lost"),
    (Failure::ConnectionNotValid, c"Host engine connection invalid/disconnected"),
    (Failure::MaxLimit, c"Max limit reached for the object"),
    (Failure::DuplicateKey, c"Duplicate Key passed to function"),
    (Failure::InsufficientSize, c"An input argument is not large enough"),
    (Failure::ModuleNotLoaded, c"This request is serviced by a module of DCGM that is not currently loaded"),
];

pub fn text(status: i32) -> Option<&'static CStr> {
    if status == OK {
        return Some(c"Success");
    }
    TEXTS.iter().find(|(failure, _)| *failure as i32 == status).map(|(_, text)| *text)
}
