//! The value of `--since`.

use chipmedic_core::human_duration;
use jiff::{Timestamp, civil::Date, tz::TimeZone};

/// Takes a time ago, a day in UTC, or an instant. A time without its zone is refused, since it is ambiguous.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    let (text, now) = (text.trim(), Timestamp::now());
    let since = if text.contains(':') {
        text.parse()
            .map_err(|_| "a time needs its day and its zone, as in 2027-03-01T14:00:00Z".to_owned())?
    } else if text.get(1..).is_some_and(|it| it.contains('-')) {
        let day = text.parse::<Date>().and_then(|day| day.to_zoned(TimeZone::UTC));
        day.map_err(|_| "a day is written as in 2027-03-01".to_owned())?.timestamp()
    } else {
        let ago = human_duration::parse(text).map_err(|cause| format!("{cause}; days are 30d"))?;
        now.checked_sub(ago).unwrap_or(Timestamp::UNIX_EPOCH)
    };
    if since > now {
        return Err("that is in the future".to_owned());
    }
    Ok(since.max(Timestamp::UNIX_EPOCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_ago_a_day_and_an_instant_are_taken_and_the_rest_is_refused_with_its_cause() {
        let month_ago = parse("30d").unwrap();
        assert_eq!(Timestamp::now().duration_since(month_ago).as_hours(), 720);
        for same in ["2024-03-01", " 2024-03-01T00:00:00Z", "2024-03-01 02:00+02:00"] {
            assert_eq!(parse(same), Ok("2024-03-01T00:00:00Z".parse().unwrap()));
        }
        assert_eq!(parse("9999999999y"), Ok(Timestamp::UNIX_EPOCH));
        for (text, cause) in [
            ("30", "unit"),
            ("-30d", "unit"),
            ("1M", "minutes or months"),
            ("2024-03-01T00:00", "zone"),
            ("01-03-2024", "a day"),
            ("9000-01-01", "future"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
