//! Small wheels whose timers are each alone in a slot: the worst case for wheelwork's blocks.

use super::measure::{
    allocate_prefaulted, create_rng, get_resident_bytes, repeat_small_run, time_per_operation,
};
use super::scale::{Figure, K, Scale};
use super::wheel::expire_all;
use super::wheels::Wheel;

/// Timers beyond this count share slots.
pub const SLOT_COUNT: usize = 1021;

/// A deadline in each slot of wheelwork's two lowest levels, which have 1 and 256 ticks per slot.
fn list_slot_deadlines() -> Vec<u64> {
    (1..512).chain((2..512).map(|slot| slot * 256)).collect()
}

/// Inserts into new wheels. Memory is averaged over many, since one fills too few pages.
pub fn measure_sparse<W: Wheel>(scale: Scale) -> Vec<Figure> {
    let slot_deadlines = list_slot_deadlines();
    let mut deadlines: Vec<_> =
        (0..scale.timers).map(|index| slot_deadlines[index * SLOT_COUNT / scale.timers]).collect();
    create_rng().shuffle(&mut deadlines);
    let fill = |wheel: &mut W, ids: &mut Vec<W::Id>| {
        ids.extend(
            deadlines.iter().zip(0..).map(|(&deadline, value)| wheel.insert(deadline, value)),
        );
    };
    let verify = |mut wheel: W, ids: Vec<W::Id>| {
        expire_all(&mut wheel, slot_deadlines.iter().copied(), scale.timers, |_| {});
        ids.into_iter().for_each(|id| wheel.release(id));
    };

    let wheel_count = scale.count_passes(200 * K).min(K);
    let mut id_lists: Vec<_> =
        (0..wheel_count).map(|_| allocate_prefaulted(scale.timers)).collect();
    let baseline_bytes = get_resident_bytes();
    let mut wheels: Vec<_> = (0..wheel_count).map(|_| W::with_capacity(scale.timers)).collect();
    wheels.iter_mut().zip(&mut id_lists).for_each(|(wheel, ids)| fill(wheel, ids));
    let bytes = (get_resident_bytes() - baseline_bytes) / (wheel_count * scale.timers) as f64;
    wheels.into_iter().zip(id_lists).for_each(|(wheel, ids)| verify(wheel, ids));

    repeat_small_run(scale, 99, || {
        let (mut wheel, mut ids) =
            (W::with_capacity(scale.timers), allocate_prefaulted(scale.timers));
        let insert = time_per_operation(scale.timers, || fill(&mut wheel, &mut ids));
        verify(wheel, ids);
        vec![("insert, ns", insert), ("memory, bytes", bytes)]
    })
}
