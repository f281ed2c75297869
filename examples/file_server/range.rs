//! The `Range` header, with which a client resumes a download or seeks in one.

use std::ops::Range;

#[derive(Clone, Copy)]
pub enum ByteRange {
    /// From the first position to the second, which is included.
    Between(u64, u64),
    /// So many bytes from the end.
    Last(u64),
}

impl ByteRange {
    /// Reads `bytes=FIRST-LAST`, where either number may be left out.
    pub fn parse(value: &[u8]) -> Option<ByteRange> {
        let (unit, range) = str::from_utf8(value).ok()?.split_once('=')?;
        match range.split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))? {
            ("", count) => Some(ByteRange::Last(number(count)?)),
            (first, "") => Some(ByteRange::Between(number(first)?, u64::MAX)),
            (first, last) => {
                let (first, last) = (number(first)?, number(last)?);
                (first <= last).then_some(ByteRange::Between(first, last))
            }
        }
    }

    /// The part of a file of this length that is meant. It is empty if there is none.
    pub fn within(self, length: u64) -> Range<u64> {
        match self {
            ByteRange::Between(first, last) => first..last.saturating_add(1).min(length),
            ByteRange::Last(count) => length.saturating_sub(count)..length,
        }
    }
}

/// A number that is too large lies beyond every file, as the largest does.
fn number(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}
