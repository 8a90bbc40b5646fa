//! Random operations against a naive heap. `PROPTEST_CASES` and `PROPTEST_RNG_SEED`
//! ask for more runs, or other ones.

mod model;

use std::fmt::Debug;

use arbitrary::{Arbitrary, Unstructured};
use proptest::collection::vec;
use proptest::prelude::{ProptestConfig, Strategy, any, proptest};
use proptest::test_runner::RngSeed;

/// Decodes random bytes just as the fuzz targets do.
fn decoded<T: for<'a> Arbitrary<'a> + Debug>() -> impl Strategy<Value = T> {
    any::<[u8; 32]>().prop_map(|bytes| T::arbitrary(&mut Unstructured::new(&bytes)).unwrap())
}

fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_wheel_agrees_with_a_heap(start in decoded(), ops in vec(decoded(), 0..50)) {
        model::wheel::check(start, &ops);
    }

    #[test]
    fn both_key_tables_agree_with_a_map_and_a_heap(ops in vec(decoded(), 0..80)) {
        model::keyed::check(&ops);
    }

    #[test]
    fn the_scheduler_agrees_with_a_heap(limit in decoded(), ops in vec(decoded(), 0..80)) {
        model::scheduler::check(limit, &ops);
    }
}
