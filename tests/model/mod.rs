//! Random operations, and the naive heap that says what they should do. The
//! property tests and the fuzz targets both drive these.

mod agenda;
pub mod keyed;
pub mod scheduler;
pub mod wheel;

use arbitrary::Arbitrary;

/// A stretch of time, biased to the edges of the wheel's levels.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Span {
    Tiny(u8),
    Short(u16),
    NearPowerOfTwo { power: u8, offset: i8 },
    Any { bits: u64, shift: u8 },
}

impl Span {
    fn get(self) -> u64 {
        match self {
            Self::Tiny(span) => u64::from(span % 4),
            Self::Short(span) => u64::from(span % 1500),
            Self::NearPowerOfTwo { power, offset } => {
                let power = 1_u64.checked_shl(u32::from(power % 65)).unwrap_or(u64::MAX);
                power.saturating_add_signed(i64::from(offset % 4))
            }
            Self::Any { bits, shift } => bits >> (shift % 64),
        }
    }
}
