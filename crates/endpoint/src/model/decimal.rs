//! Decimal numbers of any size, kept digit for digit.

use std::{cmp::Ordering, fmt};

/// PostgreSQL's limits, which are the widest of any endpoint.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;
const NEGATIVE: u16 = 0x4000;
const SPECIALS: [(u16, &str, Sign); 3] = [
    (0xC000, "NaN", Sign::NotANumber),
    (0xD000, "Infinity", Sign::Infinity),
    (0xF000, "-Infinity", Sign::MinusInfinity),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    MinusInfinity,
    Minus,
    Zero,
    Plus,
    Infinity,
    NotANumber,
}

/// Two are equal if their values are, however many zeros they show.
#[derive(Clone, Debug)]
pub struct Decimal {
    sign: Sign,
    /// ASCII, with no zero at either end.
    digits: Vec<u8>,
    /// The value is `0.digits` times ten to this power.
    point: i32,
    /// How many digits it shows after the point.
    scale: u16,
}

impl Decimal {
    fn new(is_negative: bool, mut digits: Vec<u8>, point: i64, scale: i64) -> Option<Self> {
        let zeros = digits.iter().take_while(|&&digit| digit == b'0').count();
        digits.drain(..zeros);
        digits.truncate(digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1));
        let (sign, point) = match (digits.is_empty(), is_negative) {
            (true, _) => (Sign::Zero, 0),
            (_, true) => (Sign::Minus, point - zeros as i64),
            (_, false) => (Sign::Plus, point - zeros as i64),
        };
        (point <= MAX_WHOLE_DIGITS && scale <= MAX_SCALE).then_some(Self {
            sign,
            digits,
            point: point as i32,
            scale: scale.max(0) as u16,
        })
    }

    fn special(sign: Sign) -> Self {
        Self { sign, digits: Vec::new(), point: 0, scale: 0 }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let is_negative = text.starts_with('-');
        if unsigned.starts_with(['n', 'N', 'i', 'I']) {
            return match unsigned.to_ascii_lowercase().as_str() {
                "nan" => Some(Self::special(Sign::NotANumber)),
                "inf" | "infinity" => {
                    Some(Self::special(if is_negative { Sign::MinusInfinity } else { Sign::Infinity }))
                }
                _ => None,
            };
        }
        let (mantissa, exponent) = match unsigned.bytes().position(|byte| byte | 0x20 == b'e') {
            Some(at) => (&unsigned[..at], i64::from(unsigned[at + 1..].parse::<i32>().ok()?)),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole.as_bytes(), fraction.as_bytes()].concat();
        if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
            return None;
        }
        Self::new(is_negative, digits, whole.len() as i64 + exponent, fraction.len() as i64 - exponent)
    }

    pub fn is_finite(&self) -> bool {
        matches!(self.sign, Sign::Minus | Sign::Zero | Sign::Plus)
    }

    pub fn significant_digits(&self) -> usize {
        self.digits.len()
    }

    /// The digits before the point. It is negative for as many zeros after it.
    pub fn whole_digits(&self) -> i32 {
        self.point
    }

    /// The digits after the point that it needs. It is negative for as many zeros before it.
    pub fn fraction_digits(&self) -> i32 {
        self.digits.len() as i32 - self.point
    }

    /// Showing no zero that it does not need.
    pub fn trimmed(self) -> Self {
        Self { scale: self.fraction_digits().max(0) as u16, ..self }
    }

    /// The value times ten to the power `scale`, if that is a whole number.
    pub fn to_scaled(&self, scale: i32) -> Option<i128> {
        if self.digits.is_empty() {
            return self.is_finite().then_some(0);
        }
        let sign = if self.sign == Sign::Minus { -1 } else { 1 };
        let step = |sum: i128, digit: &u8| sum.checked_mul(10)?.checked_add(sign * i128::from(digit - b'0'));
        let power = 10_i128.checked_pow(u32::try_from(scale - self.fraction_digits()).ok()?)?;
        self.digits.iter().try_fold(0, step)?.checked_mul(power)
    }

    pub fn decode(cell: &[u8]) -> Option<Self> {
        let mut words = cell.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word));
        let (_, weight, sign, scale) = (words.next()?, words.next()? as i16, words.next()?, words.next()?);
        if let Some((.., special)) = SPECIALS.iter().find(|special| special.0 == sign) {
            return Some(Self::special(*special));
        }
        let digits = words.flat_map(|group| [1000, 100, 10, 1].map(|unit| b'0' + (group / unit % 10) as u8)).collect();
        Self::new(sign == NEGATIVE, digits, 4 * (i64::from(weight) + 1), scale.into())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match SPECIALS.iter().find(|special| special.2 == self.sign) {
            Some((code, ..)) => out.extend([0, 0, *code, 0].into_iter().flat_map(u16::to_be_bytes)),
            None => encode_digits(self.sign == Sign::Minus, &self.digits, self.point, self.scale, out),
        }
    }
}

/// The cell of `units` over ten to the power `scale`.
pub(crate) fn encode_scaled(units: i128, scale: i32, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let text = match u64::try_from(units.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(units.unsigned_abs()),
    };
    let digits = text.trim_end_matches('0').as_bytes();
    let point = if digits.is_empty() { 0 } else { text.len() as i32 - scale };
    encode_digits(units < 0, digits, point, scale.max(0) as u16, out);
}

/// In groups of four digits, counted from the point.
fn encode_digits(is_negative: bool, digits: &[u8], point: i32, scale: u16, out: &mut Vec<u8>) {
    let padding = (-point).rem_euclid(4) as usize;
    let groups = if digits.is_empty() { 0 } else { (padding + digits.len()).div_ceil(4) };
    let weight = if digits.is_empty() { 0 } else { (point + padding as i32) / 4 - 1 };
    for word in [groups as u16, weight as u16, if is_negative { NEGATIVE } else { 0 }, scale] {
        out.extend_from_slice(&word.to_be_bytes());
    }
    let digit = |at: usize| digits.get(at.wrapping_sub(padding)).map_or(0, |digit| u16::from(digit - b'0'));
    for group in 0..groups {
        out.extend_from_slice(&(0..4).fold(0, |sum, at| sum * 10 + digit(4 * group + at)).to_be_bytes());
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((_, name, _)) = SPECIALS.iter().find(|special| special.2 == self.sign) {
            return f.write_str(name);
        }
        let digit = |at: i32| usize::try_from(at).ok().and_then(|at| self.digits.get(at)).map_or('0', |&d| d.into());
        let mut text = String::from(if self.sign == Sign::Minus { "-" } else { "" });
        text.extend(((self.point - 1).min(0)..self.point).map(digit));
        text.extend((self.scale > 0).then_some('.'));
        text.extend((self.point..self.point + i32::from(self.scale)).map(digit));
        f.write_str(&text)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.point, &self.digits).cmp(&(other.point, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign == Sign::Minus { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_its_digits_and_its_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut previous = (0, Decimal::special(Sign::Zero));
        for _ in 0..5000 {
            let (units, scale) = (random.i128(..) >> random.u32(50..128), random.i32(0..12));
            let (mut direct, mut parsed) = (Vec::new(), Vec::new());
            encode_scaled(units, scale, &mut direct);
            let number = Decimal::decode(&direct).unwrap();
            Decimal::parse(&number.to_string()).unwrap().encode(&mut parsed);
            assert_eq!((number.to_scaled(scale), &direct), (Some(units), &parsed));
            assert_eq!(Decimal::parse(&format!("{units}e-{scale}")).as_ref(), Some(&number));
            let common = number.to_scaled(12).unwrap();
            assert_eq!(number.cmp(&previous.1), common.cmp(&previous.0));
            previous = (common, number);
        }
    }

    #[test]
    fn spellings() {
        for (text, shown) in
            [("1e3", "1000"), ("-.050", "-0.050"), ("+7.", "7"), ("-0.0", "0.0"), ("-inf", "-Infinity")]
        {
            assert_eq!(Decimal::parse(text).unwrap().to_string(), shown);
        }
        assert!(
            ["", ".", "1,5", "1e", "e5", "--1", "1e999999", "1e-99999"]
                .iter()
                .all(|text| Decimal::parse(text).is_none())
        );
    }
}
