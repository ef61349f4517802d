//! Parsing and formatting of scalar values, including sizes and durations.

use super::keys::Scalar;

/// Each unit's scale and spellings. The first spelling is used for output.
type Units = &'static [(u64, &'static [&'static str])];

const BYTES: Units = &[
    (1 << 40, &["TiB", "t", "ti"]),
    (1_000_000_000_000, &["TB"]),
    (1 << 30, &["GiB", "g", "gi"]),
    (1_000_000_000, &["GB"]),
    (1 << 20, &["MiB", "m", "mi"]),
    (1_000_000, &["MB"]),
    (1 << 10, &["KiB", "k", "ki"]),
    (1_000, &["kB"]),
    (1, &["B", "", "byte", "bytes"]),
];

const MILLIS: Units = &[
    (31_536_000_000, &["y", "yr", "yrs", "year", "years"]),
    // A twelfth of a year.
    (2_628_000_000, &["mo", "month", "months"]),
    (604_800_000, &["w", "week", "weeks"]),
    (86_400_000, &["d", "day", "days"]),
    (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000, &["m", "min", "mins", "minute", "minutes"]),
    (1_000, &["s", "", "sec", "secs", "second", "seconds"]),
    (1, &["ms"]),
];

/// Leaves headroom for callers' arithmetic in `u64`.
const MAX_BYTES: u64 = 1 << 56;
const MAX_MILLIS: u64 = 100 * MILLIS[0].0;

const AGE_EXAMPLE: &str = "a time such as \"90d\", \"6 months\" or \"1y\"";

/// The error is a hint that describes the valid values.
pub(super) fn parse_scalar(scalar: Scalar, text: &str) -> Result<u64, String> {
    reject_ambiguous_unit(scalar, text.trim())?;
    let (value, min, max, example) = match scalar {
        Scalar::Permission | Scalar::Requirement => {
            let flag = text.trim().to_lowercase().parse::<bool>();
            return flag.map(u64::from).map_err(|_| "write true or false".to_owned());
        }
        Scalar::Choice(names) => {
            let rank = names.iter().position(|name| !name.is_empty() && name.eq_ignore_ascii_case(text.trim()));
            let known: Vec<_> = names.into_iter().filter(|name| !name.is_empty()).collect();
            return rank.map(|rank| rank as u64).ok_or_else(|| crate::error::suggest_name(text, &known));
        }
        Scalar::Count { min, max } => (text.trim().parse().ok(), min, max, "a whole number"),
        Scalar::Bytes { min } => {
            (parse_quantity(text, BYTES), min, MAX_BYTES, "a size such as \"512MiB\" or \"1.5 GB\"")
        }
        Scalar::Millis { min } => {
            (parse_quantity(text, MILLIS), min, MAX_MILLIS, "a time such as \"30s\", \"5m\" or \"1h 30m\"")
        }
        Scalar::Age => (parse_quantity(text, MILLIS), 1, MAX_MILLIS, AGE_EXAMPLE),
    };
    match value {
        Some(value) if value < min => Err(format!("write {example}, at least {}", format_scalar(scalar, min))),
        Some(value) if value > max => Err(format!("write {example}, at most {}", format_scalar(scalar, max))),
        Some(value) => Ok(value),
        None => Err(format!("write {example}")),
    }
}

fn reject_ambiguous_unit(scalar: Scalar, text: &str) -> Result<(), String> {
    let has_unit = |unit| text.split(|c: char| !c.is_alphabetic()).any(|word| word == unit);
    let bare_number = text.parse::<f64>().ok();
    match scalar {
        Scalar::Age if bare_number.is_some() => Err(format!("add a unit: write {AGE_EXAMPLE}")),
        Scalar::Age | Scalar::Millis { .. } if has_unit("M") || scalar == Scalar::Age && has_unit("m") => {
            Err("the unit could mean minutes or months: write \"6 minutes\" or \"6 months\"".into())
        }
        _ => Ok(()),
    }
}

/// Parses a sum of numbers with units. The unit is optional only for a single number, because "1h 30" is ambiguous.
fn parse_quantity(text: &str, units: Units) -> Option<u64> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let trimmed = text.trim();
    let (mut rest, mut total) = (trimmed, 0.0);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit = unit.trim();
        if unit.is_empty() && number != trimmed {
            return None;
        }
        let (scale, _) = units.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit)))?;
        total += number.parse::<f64>().ok()? * *scale as f64;
        if tail.is_empty() {
            return Some(total.round() as u64);
        }
        rest = tail;
    }
}

/// Formats `value` as TOML.
pub(crate) fn format_scalar(scalar: Scalar, value: u64) -> String {
    let with_unit = |units: Units| {
        let (scale, names) = units.iter().find(|(scale, _)| value.is_multiple_of(*scale)).unwrap_or(&(1, &[""]));
        format!("\"{}{}\"", value / scale, names[0])
    };
    match scalar {
        Scalar::Permission | Scalar::Requirement => (value != 0).to_string(),
        Scalar::Choice(names) => format!("\"{}\"", names.get(value as usize).unwrap_or(&"deny")),
        Scalar::Count { .. } => value.to_string(),
        Scalar::Bytes { .. } => with_unit(BYTES),
        Scalar::Millis { .. } if value == 0 => "\"0s\"".into(),
        Scalar::Millis { .. } => with_unit(MILLIS),
        Scalar::Age => with_unit(MILLIS).replace("m\"", "min\""),
    }
}
