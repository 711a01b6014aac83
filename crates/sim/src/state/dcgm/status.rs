//! DCGM's return codes (`DCGM_ST_*`).

use std::ffi::CStr;

pub const OK: i32 = 0;

/// Makes `Failure`, and `text` to look up DCGM's wording of a code, from one table.
macro_rules! failures {
    ($($name:ident = $code:literal, $text:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Failure {
            $($name = $code,)+
        }

        pub fn text(status: i32) -> Option<&'static CStr> {
            match status {
                OK => Some(c"Success"),
                $($code => Some($text),)+
                _ => None,
            }
        }
    };
}

failures! {
    BadParameter = -1, c"Bad parameter passed to function";
    Generic = -3, c"Generic unspecified error";
    NotConfigured = -5, c"Setting not configured";
    NotSupported = -6, c"Feature not supported";
    InitError = -7, c"DCGM initialization error";
    Uninitialized = -10, c"Object is in an undefined state";
    Timeout = -11, c"Timeout";
    VersionMismatch = -12, c"API version mismatch";
    UnknownField = -13, c"Unknown field identifier";
    NoData = -14, c"No data is available";
    NotWatched = -16, c"Field is not being watched";
    GpuIsLost = -18, c"GPU is lost";
    ConnectionNotValid = -21, c"Host engine connection invalid/disconnected";
    MaxLimit = -24, c"Max limit reached for the object";
    DuplicateKey = -26, c"Duplicate Key passed to function";
    InsufficientSize = -31, c"An input argument is not large enough";
    ModuleNotLoaded = -33, c"This request is serviced by a module of DCGM that is not currently loaded";
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// To the client, an unreadable node folder looks like an engine that cannot be reached.
impl From<crate::Error> for Failure {
    fn from(_: crate::Error) -> Self {
        Self::ConnectionNotValid
    }
}
