//! One line of `/dev/kmsg`: `priority,sequence,microseconds,flags[,…];message`

use std::{borrow::Cow, time::Duration};

use memchr::memchr;

pub struct Record<'a> {
    priority: u64,
    pub sequence: u64,
    /// Since the boot.
    pub time: Duration,
    pub escaped: &'a [u8],
}

impl<'a> Record<'a> {
    /// None for anything else, such as the indented `KEY=value` lines that follow some records.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (header, rest) = line.split_at(memchr(b';', line)?);
        let mut numbers = header.split(|byte| *byte == b',').map(decimal);
        Some(Self {
            priority: numbers.next()??,
            sequence: numbers.next()??,
            time: Duration::from_micros(numbers.next()??),
            escaped: &rest[1..],
        })
    }

    pub fn is_kernels(&self) -> bool {
        is_kernels(self.priority)
    }

    pub fn message(&self) -> Cow<'a, str> {
        if memchr(b'\\', self.escaped).is_none() {
            // The strict check is several times faster than the lossy one.
            return str::from_utf8(self.escaped)
                .map_or_else(|_| String::from_utf8_lossy(self.escaped), Cow::Borrowed);
        }
        let mut bytes = Vec::with_capacity(self.escaped.len());
        let mut rest = self.escaped;
        while let [first, tail @ ..] = rest {
            let (byte, after) = unescape(rest).unwrap_or((*first, tail));
            bytes.push(byte);
            rest = after;
        }
        Cow::Owned(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// The bits above the low three are the facility. The kernel gives 0 to nothing that a user writes.
pub fn is_kernels(priority: u64) -> bool {
    priority >> 3 == 0
}

fn decimal(digits: &[u8]) -> Option<u64> {
    let push = |number: u64, digit: &u8| {
        number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}

fn unescape(text: &[u8]) -> Option<(u8, &[u8])> {
    let [b'\\', b'x', high, low, rest @ ..] = text else { return None };
    let value = char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?;
    Some((u8::try_from(value).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_undone_once() {
        let record = Record::parse(br"4,7,1500,-,caller=T1;a;\x0a\xc3\xa9 \x5cx0a \xff \xZ \").unwrap();
        assert_eq!((record.sequence, record.time), (7, Duration::from_micros(1500)));
        assert_eq!(record.message(), "a;\né \\x0a \u{fffd} \\xZ \\");
    }

    #[test]
    fn other_lines_are_no_records() {
        for line in ["", ";", " 4,7,1,-;a", "4,7;a", "4,,1,-;a", "4,99999999999999999999,1,-;a"] {
            assert!(Record::parse(line.as_bytes()).is_none(), "{line}");
        }
    }

    #[test]
    fn fuzz_any_message_comes_back_as_the_kernel_escaped_it() {
        chipmedic_fuzz::cases(|rng| {
            let (text, priority, sequence) = (chipmedic_fuzz::text(rng), rng.u8(..16), rng.u64(..));
            let escape = |byte: u8| match byte {
                b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
                _ => format!("\\x{byte:02x}"),
            };
            let line = format!("{priority},{sequence},1,-;{}", text.bytes().map(escape).collect::<String>());
            let record = Record::parse(line.as_bytes()).unwrap();
            assert_eq!(
                (record.is_kernels(), record.sequence, &*record.message()),
                (priority < 8, sequence, &*text)
            );
        });
    }
}
