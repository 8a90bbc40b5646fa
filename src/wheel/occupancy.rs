//! Which slots are in use, so that time can jump over the rest.

use std::iter;

use super::slot::{LEVELS, Level, SLOTS, Slot};

const WORD_BITS: usize = u64::BITS as usize;
const RING_WORDS: usize = SLOTS / WORD_BITS;

pub(super) struct Occupancy {
    /// A bit for each [position](Slot::position).
    words: [u64; LEVELS * RING_WORDS],
    /// A bit for each word that is not zero. A level's byte is where a tick has its own.
    summary: u64,
}

impl Occupancy {
    pub(super) const EMPTY: Self = Self { words: [0; LEVELS * RING_WORDS], summary: 0 };

    #[inline]
    fn locate(&self, position: usize) -> (usize, usize) {
        (position / WORD_BITS % self.words.len(), position % WORD_BITS)
    }

    #[inline]
    pub(super) fn set(&mut self, position: usize) {
        let (word, bit) = self.locate(position);
        self.words[word] |= 1 << bit;
        self.summary |= 1 << word;
    }

    #[inline]
    pub(super) fn clear(&mut self, position: usize) {
        let (word, bit) = self.locate(position);
        self.words[word] &= !(1 << bit);
        self.summary &= !(u64::from(self.words[word] == 0) << word);
    }

    /// The first slot in use, going round the ring from `slot`.
    #[inline]
    pub(super) fn first_from(&self, slot: Slot) -> Option<Slot> {
        let ring = (self.summary >> slot.level.shift()) as u8;
        if ring == 0 {
            return None;
        }
        let (word, bit) = self.locate(slot.position());
        let rest_of_word = self.words[word] >> bit;
        if rest_of_word != 0 {
            return Some(slot.later_by(rest_of_word.trailing_zeros() as usize));
        }
        let steps = 1 + ring.rotate_right(word as u32 + 1).trailing_zeros() as usize;
        let bits = self.words[word - word % RING_WORDS + (word + steps) % RING_WORDS];
        Some(slot.later_by(steps * WORD_BITS + bits.trailing_zeros() as usize - bit))
    }

    /// The earliest slot in use of each level from `lowest` up.
    #[inline]
    pub(super) fn firsts(&self, lowest: Level, now: u64) -> impl Iterator<Item = Slot> {
        let mut rings = self.summary >> lowest.shift() << lowest.shift();
        iter::from_fn(move || {
            let level = (rings != 0).then(|| Level::of_bit(rings.trailing_zeros()))?;
            rings &= !(u64::from(u8::MAX) << level.shift());
            self.first_from(Slot::spanning(now, level))
        })
    }

    /// Every slot in use, level by level, earliest first.
    pub(super) fn all(&self, now: u64) -> impl Iterator<Item = Slot> {
        self.firsts(Level::LOWEST, now).flat_map(move |first| {
            iter::successors(Some(first), move |slot| {
                self.first_from(slot.later_by(1)).filter(|next| next.position() != first.position())
            })
        })
    }
}
