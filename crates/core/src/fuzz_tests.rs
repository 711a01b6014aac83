//! Fuzzes the parsers of codes, addresses and durations, and the cleaning of text.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
    time::Duration,
};

use chipmedic_fuzz as fuzz;

use crate::{Code, Ending, PciAddress, human_duration, printable};

/// Stored state holds these as text, so what is accepted must load again.
fn reads_back<T: FromStr + Display + PartialEq + Debug>(samples: &[&str]) {
    fuzz::text_mutations(samples, |text| {
        let Ok(value) = text.parse::<T>() else { return };
        fuzz::assert_plain(&value.to_string());
        assert_eq!(value.to_string().parse().ok(), Some(value));
    });
}

#[test]
fn fuzz_codes_addresses_and_endings_read_back_as_they_are_written() {
    reads_back::<Code>(&["xid:79", " DCGM : nvlink_down"]);
    reads_back::<PciAddress>(&["00000000:1B:00.0", "1b:00"]);
    reads_back::<Ending>(&["clears", "10m", "1.5h 3s", "99years 1ns", "18446744073709551615s 1000000000ns"]);
}

#[test]
fn fuzz_every_address_and_duration_can_be_written() {
    fuzz::cases(|rng| {
        let address =
            PciAddress { domain: rng.u32(..), bus: rng.u8(..), device: rng.u8(..32), function: rng.u8(..8) };
        assert_eq!(address.to_string().parse().ok(), Some(address));
        let ending = Ending::Quiet(Duration::new(rng.u64(..1 << 31), rng.u32(..1_000_000_000)));
        assert_eq!(ending.to_string().parse(), Ok(ending));
    });
}

#[test]
fn a_duration_that_is_absurd_or_ambiguous_is_refused() {
    for (text, cause) in [
        ("18446744073709551615s 1000000000ns", "10 digits"),
        ("1844674407 3709551615s 1000000000ns", "10 digits"),
        ("30M", "minutes or months"),
        ("30", "needs a unit"),
        ("1H", "lower case"),
    ] {
        assert!(human_duration::parse(text).unwrap_err().contains(cause), "{text}");
    }
    assert_eq!(human_duration::parse(" 1h 30m "), Ok(Duration::from_secs(5400)));
}

/// A stored ending that could not be read would make the whole state damaged.
#[test]
fn an_ending_that_means_never_is_read() {
    let longest_window = Ending::Quiet(Duration::from_secs(u32::MAX.into()));
    assert_eq!(longest_window.to_string().parse(), Ok(longest_window));
    assert_eq!("99999y".parse(), Ok(Ending::Quiet(Duration::from_secs(1000 * 365 * 86_400))));
}

#[test]
fn fuzz_printable_text_is_plain_and_short_and_keeps_its_words() {
    fuzz::cases(|rng| {
        let text = fuzz::text(rng).repeat(fuzz::pick(&[1, 1, 1, 500], rng));
        let shown = printable(&text);
        fuzz::assert_plain(&shown);
        assert!(shown.chars().count() <= 4096);
        assert_eq!(printable(&shown), shown);
        let words = |text: &str| text.replace(|c: char| !c.is_ascii_graphic(), "");
        assert!(words(&text).starts_with(&words(&shown)));
        assert!(text.len() > 4096 || words(&text) == words(&shown));
    });
}
