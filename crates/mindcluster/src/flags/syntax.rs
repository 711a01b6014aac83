//! The command line as Go's `flag` package reads it.

use std::collections::BTreeMap;

use super::table::{FLAGS, Flag, Kind};

#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("{0:?} is not a flag; write -name=value")]
    Syntax(String),
    #[error("there is no flag -{0}; -help lists them")]
    Unknown(String),
    #[error("there is no flag -{given}; write -{flag}")]
    Misspelled { given: String, flag: &'static str },
    #[error("-{0} needs a value")]
    NoValue(&'static str),
    #[error("-{flag} takes {expected}, not {given:?}")]
    Value { flag: &'static str, given: String, expected: &'static str },
    #[error("-{flag} must be {range}, not {given}")]
    Range { flag: &'static str, given: i64, range: String },
    #[error(
        "unexpected argument {argument:?}; only flags are taken, and a boolean's value needs an equals sign: \
         -{flag}={value}, not -{flag} {value}"
    )]
    Stray { argument: String, flag: &'static str, value: bool },
    #[error("-{setting} needs {needs}")]
    Combination { setting: &'static str, needs: &'static str },
}

#[derive(Debug, PartialEq)]
pub(super) enum Value {
    Bool(bool),
    Integer(i64),
    Text(String),
}

/// The last value given for each flag, or None if help was asked for.
pub(super) fn read(arguments: &[String]) -> Result<Option<BTreeMap<&'static str, Value>>, FlagError> {
    let mut given = BTreeMap::new();
    let mut arguments = arguments.iter();
    let mut bare_boolean = None;
    // Go stops at the first argument that is no flag, and upstream then ignores all the rest.
    let stray = |argument: &String, after: Option<&'static str>| FlagError::Stray {
        argument: argument.clone(),
        flag: after.unwrap_or("volcanoType"),
        value: boolean(argument).unwrap_or(true),
    };
    while let Some(argument) = arguments.next() {
        let body = match argument.strip_prefix("--").or_else(|| argument.strip_prefix('-')) {
            _ if argument == "--" => break,
            None | Some("") => return Err(stray(argument, bare_boolean)),
            Some(body) if body.starts_with(['-', '=']) => return Err(FlagError::Syntax(argument.clone())),
            Some(body) => body,
        };
        let (name, attached) = body.split_once('=').map_or((body, None), |(name, text)| (name, Some(text)));
        if matches!(name, "h" | "help") {
            return Ok(None);
        }
        let flag = find(name)?;
        bare_boolean = (attached.is_none() && matches!(flag.kind, Kind::Bool(_))).then_some(flag.name);
        let text = match attached {
            Some(text) => text,
            None if bare_boolean.is_some() => "true",
            None => arguments.next().ok_or(FlagError::NoValue(flag.name))?,
        };
        given.insert(flag.name, value(flag, text)?);
    }
    arguments.next().map_or(Ok(Some(given)), |argument| Err(stray(argument, None)))
}

fn find(name: &str) -> Result<&'static Flag, FlagError> {
    match FLAGS.iter().find(|flag| flag.name.eq_ignore_ascii_case(name)) {
        Some(flag) if flag.name == name => Ok(flag),
        Some(flag) => Err(FlagError::Misspelled { given: name.to_owned(), flag: flag.name }),
        None => Err(FlagError::Unknown(name.to_owned())),
    }
}

fn value(flag: &Flag, text: &str) -> Result<Value, FlagError> {
    let (value, expected) = match flag.kind {
        Kind::Bool(_) => (boolean(text).map(Value::Bool), "true or false"),
        Kind::Integer { is_signed: true, .. } => (integer(text).map(Value::Integer), "a whole number"),
        Kind::Integer { is_signed: false, .. } => {
            let unsigned = integer(text).filter(|_| !text.starts_with(['+', '-']));
            (unsigned.map(Value::Integer), "a whole number without a sign")
        }
        Kind::Text => return Ok(Value::Text(text.to_owned())),
    };
    value.ok_or_else(|| FlagError::Value { flag: flag.name, given: text.to_owned(), expected })
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// A Go integer literal with an optional sign: `010` is 8.
fn integer(text: &str) -> Option<i64> {
    let literal = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = match literal.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if literal.starts_with('0') => (8, literal.as_str()),
        _ => (10, literal.as_str()),
    };
    if literal.split('_').any(str::is_empty) || digits.contains(['+', '-']) {
        return None;
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    i64::from_str_radix(&format!("{sign}{}", digits.replace('_', "")), radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_spelled_as_in_go() {
        let good = [("0", 0), ("-1", -1), ("+7", 7), ("010", 8), ("0O17", 15), ("0x_1F", 31), ("0b11", 3)];
        for (text, number) in good.into_iter().chain([("1_000", 1000), ("0_7", 7), ("-0x10", -16)]) {
            assert_eq!(integer(text), Some(number), "{text}");
        }
        for text in ["", "-", "08", "0x", "_1", "1_", "1__0", "--1", "0x-1", " 5", "5s", "1.0", "五"] {
            assert_eq!(integer(text), None, "{text}");
        }
        assert_eq!(integer("9223372036854775808"), None);
    }

    #[test]
    fn fuzz_integers_read_back_in_every_base() {
        chipmedic_fuzz::cases(|rng| {
            let n = rng.i64(0..);
            for text in [format!("{n}"), format!("{n:#x}"), format!("0{n:o}"), format!("{n:#b}")] {
                assert_eq!((integer(&text), integer(&format!("-{text}"))), (Some(n), Some(-n)));
            }
        });
    }

    #[test]
    fn fuzz_a_command_line_is_read_or_its_fault_is_named() {
        let samples = [
            "-volcanoType=true --listWatchPeriod 0x5 -hotReset=-1 -shareDevCount=1 -maxAge=7 -logFile /a",
            "-enable-healthz -healthz-address=[::1]:11251 -logLevel=0 -thirdPartyScanDelay=300",
        ];
        chipmedic_fuzz::text_mutations(&samples, |line| {
            let arguments: Vec<String> = line.split(' ').map(str::to_owned).collect();
            assert!(
                crate::flags::parse(&arguments).err().is_none_or(|error| error.to_string().contains('-'))
            );
        });
    }
}
