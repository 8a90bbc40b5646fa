//! Wall-clock deadlines. Such a timer is linked by monotonic time like any other, and its real
//! deadline is kept here until it expires.
//!
//! A step back is caught at expiry, where the deadline is checked again. A step forward is
//! caught by comparing the clocks once a second, and leaves every link late. A sweep corrects
//! only those that are about to be due, so a step costs nothing for the others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::num::NonZeroU64;

use crate::clock::{Deadline, NEVER, Nanos, Skew, Tick, Timeline, WallTime};
use crate::wheel::{Index, TimerId, Wheel};

const CHUNK_LEN: usize = 64;
const CHECK_PERIOD: Nanos = Nanos(1_000_000_000);

/// A sweep starts this long before a late link is due, and covers twice as long.
const SWEEP_LEAD: Nanos = Nanos(100_000_000);

/// The epoch marks a timer without a wall deadline; real ones lie in the future.
type Deadlines = Box<[WallTime; CHUNK_LEN]>;

#[derive(Default)]
struct Chunk {
    /// `None` while `len` is zero.
    deadlines: Option<Deadlines>,
    len: usize,
    /// A lower bound, which lets a sweep skip the chunk.
    earliest: WallTime,
}

pub(super) struct WallDeadlines {
    pub(super) timeline: Timeline,
    /// By entry index.
    chunks: Vec<Chunk>,
    /// Spares an allocation where timers come and go one at a time.
    unused_deadlines: Option<Deadlines>,
    len: usize,
    /// What the links have been, or are being, corrected for.
    skew: Skew,
    check_tick: Tick,
    sweep_tick: Tick,
    /// When the last step forward was noticed. What it made overdue is due then.
    step_tick: Tick,
    sweep: Sweep,
}

/// First gathers the late links that are near, and then relinks them by deadline and age.
#[derive(Default)]
struct Sweep {
    next_chunk: usize,
    gathered: BinaryHeap<Reverse<(WallTime, NonZeroU64, u32)>>,
    earliest_skipped: Option<WallTime>,
}

impl WallDeadlines {
    pub(super) fn new(timeline: Timeline) -> Self {
        Self {
            timeline,
            chunks: Vec::new(),
            unused_deadlines: None,
            len: 0,
            skew: Skew::default(),
            check_tick: NEVER,
            sweep_tick: NEVER,
            step_tick: 0,
            sweep: Sweep::default(),
        }
    }

    /// When [`maintain`](Self::maintain) next has work.
    #[inline]
    pub(super) fn get_wake_tick(&self) -> Tick {
        self.check_tick.min(self.sweep_tick)
    }

    #[inline(always)]
    pub(super) fn get_link_tick(&mut self, deadline: Deadline, now: Tick) -> Tick {
        match deadline {
            Deadline::Passed(tick) | Deadline::Tick(tick) => tick,
            Deadline::Wall(wall) => {
                if self.len == 0 && self.check_tick == NEVER {
                    (self.skew, self.check_tick) =
                        (self.timeline.get_stable_skew(), self.get_next_check_tick());
                }
                self.get_tick(wall).max(now)
            }
        }
    }

    fn get_tick(&self, wall: WallTime) -> Tick {
        self.timeline.tick_after(self.skew.moment_of(wall))
    }

    /// On a grid, so that all shards share one wake-up. A manual clock says when it is stepped.
    fn get_next_check_tick(&self) -> Tick {
        let period = (CHECK_PERIOD.0 / self.timeline.tick_length().0).max(1);
        if self.timeline.is_manual() {
            NEVER
        } else {
            (self.timeline.current_tick() / period + 1) * period
        }
    }

    pub(super) fn get(&self, index: Index) -> Option<WallTime> {
        let (chunk, offset) = locate(index);
        let wall = self.chunks.get(chunk)?.deadlines.as_ref()?[offset];
        (wall != WallTime::EPOCH).then_some(wall)
    }

    /// Keeps a wall-clock deadline, for a timer that has none.
    #[inline(always)]
    pub(super) fn record(&mut self, index: Index, deadline: Deadline) {
        if let Deadline::Wall(wall) = deadline {
            self.set(index, wall);
        }
    }

    fn set(&mut self, index: Index, wall: WallTime) {
        let (chunk, offset) = locate(index);
        if chunk >= self.chunks.len() {
            self.chunks.resize_with(chunk + 1, Chunk::default);
        }
        let chunk = &mut self.chunks[chunk];
        let allocate = || Box::new([WallTime::EPOCH; CHUNK_LEN]);
        let reuse = || self.unused_deadlines.take().unwrap_or_else(allocate);
        chunk.deadlines.get_or_insert_with(reuse)[offset] = wall;
        chunk.earliest = if chunk.len == 0 { wall } else { chunk.earliest.min(wall) };
        chunk.len += 1;
        self.len += 1;
    }

    #[inline(always)]
    pub(super) fn take(&mut self, index: Index) -> Option<WallTime> {
        if self.len == 0 { None } else { self.take_recorded(index) }
    }

    fn take_recorded(&mut self, index: Index) -> Option<WallTime> {
        let wall = self.get(index)?;
        let (chunk, offset) = locate(index);
        let chunk = &mut self.chunks[chunk];
        chunk.deadlines.as_mut()?[offset] = WallTime::EPOCH;
        chunk.len -= 1;
        if chunk.len == 0 {
            self.unused_deadlines = chunk.deadlines.take();
        }
        self.len -= 1;
        if self.len == 0 && self.chunks.len() > CHUNK_LEN {
            self.chunks = Vec::new();
        }
        Some(wall)
    }

    pub(super) fn compare_clocks(&mut self) {
        let skew = self.timeline.get_stable_skew();
        if skew > mem::replace(&mut self.skew, skew) && self.len > 0 {
            (self.sweep, self.sweep_tick) = (Sweep::default(), 0);
            self.step_tick = self.timeline.current_tick();
        }
    }

    /// Compares the clocks if it is time to, and sweeps about `budget` timers.
    #[cold]
    pub(super) fn maintain<P>(&mut self, wheel: &mut Wheel<P>, now: Tick, budget: usize) {
        if self.check_tick <= now {
            self.compare_clocks();
            self.check_tick = if self.len == 0 { NEVER } else { self.get_next_check_tick() };
        }
        if self.sweep_tick > now || !self.gather_late_links(wheel, budget) {
            return;
        }
        for _ in 0..budget {
            let Some(Reverse((_, _, index))) = self.sweep.gathered.pop() else {
                let next = mem::take(&mut self.sweep).earliest_skipped;
                let get_tick =
                    |wall| self.timeline.tick_after(self.skew.moment_of(wall) - SWEEP_LEAD);
                self.sweep_tick = next.map_or(NEVER, get_tick);
                return;
            };
            self.correct_link(wheel, Index(index));
        }
    }

    /// Returns whether it has reached the last chunk.
    fn gather_late_links<P>(&mut self, wheel: &Wheel<P>, budget: usize) -> bool {
        let horizon = self.skew.wall_at(self.timeline.now() + SWEEP_LEAD + SWEEP_LEAD);
        let (mut work, mut skipped) = (0, self.sweep.earliest_skipped.unwrap_or(WallTime::NEVER));
        while work < 4 * budget
            && let Some(chunk) = self.chunks.get(self.sweep.next_chunk)
        {
            let chunk_index = self.sweep.next_chunk;
            self.sweep.next_chunk += 1;
            work += 1;
            let Some(deadlines) = &chunk.deadlines else { continue };
            if chunk.earliest > horizon {
                skipped = skipped.min(chunk.earliest);
                continue;
            }
            work += CHUNK_LEN;
            let mut earliest = WallTime::NEVER;
            let indices = (chunk_index as u32 * CHUNK_LEN as u32..).map(Index);
            for (&wall, index) in
                deadlines.iter().zip(indices).filter(|pair| *pair.0 != WallTime::EPOCH)
            {
                earliest = earliest.min(wall);
                if wall > horizon {
                    skipped = skipped.min(wall);
                } else if let Some((id, _)) = self.find_correction(wheel, index) {
                    self.sweep.gathered.push(Reverse((wall, id.serial, index.0)));
                }
            }
            self.chunks[chunk_index].earliest = earliest;
        }
        self.sweep.earliest_skipped = (skipped != WallTime::NEVER).then_some(skipped);
        self.sweep.next_chunk >= self.chunks.len()
    }

    /// The timer at `index` and its right tick, if it is linked for another.
    fn find_correction<P>(&self, wheel: &Wheel<P>, index: Index) -> Option<(TimerId, Tick)> {
        let tick = self.get_tick(self.get(index)?).max(self.step_tick);
        let id = wheel.id_at(index)?;
        (wheel.deadline(id)?.max(self.step_tick) != tick).then_some((id, tick))
    }

    fn correct_link<P>(&self, wheel: &mut Wheel<P>, index: Index) {
        if let Some((id, tick)) = self.find_correction(wheel, index) {
            wheel.relink(id, tick);
        }
    }

    /// Links every wall timer by the wall clock as it is now, and forgets their deadlines.
    pub(super) fn freeze<P>(&mut self, wheel: &mut Wheel<P>) {
        self.compare_clocks();
        for index in 0..self.chunks.len() * CHUNK_LEN {
            self.correct_link(wheel, Index(index as u32));
        }
        self.clear();
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.timeline.clone());
    }

    pub(super) fn shrink_to_fit(&mut self) {
        let last_used = self.chunks.iter().rposition(|chunk| chunk.len > 0);
        self.chunks.truncate(last_used.map_or(0, |last| last + 1));
        self.chunks.shrink_to_fit();
    }
}

#[inline]
fn locate(index: Index) -> (usize, usize) {
    let index = index.0 as usize;
    (index / CHUNK_LEN, index % CHUNK_LEN)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The system's clock cannot be stepped here, so the timer is linked as if that had been an
    /// hour behind until now.
    #[test]
    fn the_clocks_are_compared_each_second_while_wall_timers_exist() {
        let timeline = Timeline::new(None, Duration::from_millis(1)).unwrap();
        let (mut wheel, mut wall_deadlines) = (Wheel::new(), WallDeadlines::new(timeline.clone()));
        let wall = timeline.wall();
        wall_deadlines.get_link_tick(Deadline::Wall(wall), 0);
        wall_deadlines.skew =
            Skew::between(WallTime(wall.0 - 3600 * CHECK_PERIOD.0), timeline.now());
        let id = wheel.insert(wall_deadlines.get_tick(wall), ());
        wall_deadlines.set(id.index(), wall);
        assert!(wheel.deadline(id) >= Some(3_600_000));
        // Away from tick 0, where wrong arithmetic gives the right answer.
        std::thread::sleep(Duration::from_millis(3));
        let before = timeline.current_tick();
        assert!(wall_deadlines.get_wake_tick() <= before + 1000);
        wall_deadlines.maintain(&mut wheel, wall_deadlines.get_wake_tick(), 1024);
        let after = timeline.current_tick();
        assert!(wheel.deadline(id) <= Some(after + 1));
        assert_eq!(wall_deadlines.get_wake_tick() % 1000, 0);
        assert!((before + 1..=after + 1000).contains(&wall_deadlines.get_wake_tick()));

        assert!(wall_deadlines.take(id.index()).is_some());
        wall_deadlines.maintain(&mut wheel, wall_deadlines.get_wake_tick(), 1024);
        assert_eq!(wall_deadlines.get_wake_tick(), NEVER);
    }
}
