//! PCI addresses.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Shown as sysfs shows it: `0000:3b:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a PCI address such as 0000:3b:00.0")]
pub struct PciAddressError(String);

impl FromStr for PciAddress {
    type Err = PciAddressError;

    /// Drivers leave out the domain or the function when it is 0, and pad the domain to 4 or 8 digits.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim()).ok_or_else(|| PciAddressError(text.to_owned()))
    }
}

fn parse(text: &str) -> Option<PciAddress> {
    let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
    let (rest, device) = slot.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    Some(PciAddress {
        domain: hex(domain, u32::MAX)?,
        bus: hex(bus, u8::MAX)?,
        device: hex(device, 0x1f)?,
        function: hex(function, 7)?,
    })
}

fn hex<T: TryFrom<u32> + PartialOrd>(digits: &str, max: T) -> Option<T> {
    if !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    T::try_from(u32::from_str_radix(digits, 16).ok()?).ok().filter(|value| *value <= max)
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

crate::text::stored_as_text!(PciAddress);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_drivers_spelling_is_one_address() {
        for text in ["0000:1b:00.0", "00000000:1B:00.0", "0000:1b:00", "1b:00.0"] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:1b:00.0");
        }
        assert_eq!("10000:01:00.0".parse::<PciAddress>().unwrap().to_string(), "10000:01:00.0");
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "gpu3", "0000:1b:20.0", "0000:1b:00.8", "0000:100:00.0", "0:+1:00", "0:0:1b:00.0"] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
